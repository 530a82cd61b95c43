// Goroutines that never yield must not hold up the collector, timers or other goroutines.
package main

import (
	"fmt"
	"runtime"
	"time"
)

// spin makes no calls, so only a signal can take its thread away.
func spin() {
	for {
	}
}

func primes(from, to int, found chan<- int) {
	count := 0
	for n := from; n < to; n++ {
		divisor := 2
		for divisor*divisor <= n && n%divisor != 0 {
			divisor++
		}
		if n > 1 && divisor*divisor > n {
			count++
		}
	}
	found <- count
}

func dereference(pointer *int) (value int) {
	defer func() { fmt.Println("recovered:", recover()) }()
	return *pointer
}

func main() {
	runtime.GOMAXPROCS(2)
	go spin()
	go spin()

	const workers, share = 8, 125000
	found := make(chan int)
	for i := 0; i < workers; i++ {
		go primes(i*share, (i+1)*share, found)
	}
	total := 0
	for i := 0; i < workers; i++ {
		total += <-found
	}
	fmt.Println("primes below a million:", total)

	runtime.GC()
	time.Sleep(10 * time.Millisecond)
	fmt.Println("collected and slept beside busy goroutines")
	dereference(nil)
}
