heat: heat.c
	mpicc -O2 -Wall -Wextra -fopenmp -o $@ $<
