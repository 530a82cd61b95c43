// Makes a key, takes a snapshot, and prints another.
package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"fmt"
	"os"
)

func main() {
	ed25519.GenerateKey(rand.Reader)
	if _, err := os.ReadFile("/dev/sedge/snapshot"); err != nil {
		panic(err)
	}
	key, _, _ := ed25519.GenerateKey(rand.Reader)
	fmt.Printf("%x\n", key)
}
