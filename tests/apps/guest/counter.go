// Answers each request with a count of them, after a garbage collection.
package main

import (
	"fmt"
	"net"
	"net/http"
	"runtime/debug"
	"sync/atomic"
)

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		panic(err)
	}
	fmt.Println(listener.Addr().(*net.TCPAddr).Port)
	var count int32
	panic(http.Serve(listener, http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		debug.FreeOSMemory()
		fmt.Fprint(out, atomic.AddInt32(&count, 1))
	})))
}
