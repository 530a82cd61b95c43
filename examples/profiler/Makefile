CFLAGS = -O2 -Wall -Wextra

all: workload interposer.so

workload: workload.c
	$(CC) $(CFLAGS) -fopenmp -fPIC -o $@ $<

interposer.so: interposer.c
	$(CC) $(CFLAGS) -shared -fPIC -o $@ $<
