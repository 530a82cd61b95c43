workload: workload.c
	musl-gcc -O2 -Wall -Wextra -o $@ $<
