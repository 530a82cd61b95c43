# Compiles part.c eight times over, each for another divisor, and links the parts.
CFLAGS = -O2 -Wall -Wextra
PARTS = $(foreach n,2 3 4 5 6 7 8 9,build/part$(n).o)

.PHONY: check clean
.SILENT:

check: build/multiples
	build/multiples | sort

build/multiples: main.c $(PARTS)
	gcc $(CFLAGS) -o $@ $^

build/part%.o: part.c | build
	gcc $(CFLAGS) -DDIVISOR=$* -c -o $@ $<

build:
	mkdir $@

clean:
	rm -rf build
