//go:build linux

package main

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"
)

const probeGap = 50 * time.Millisecond

// probe prints "up" or "down" again and again: whether any address that host has or has had is healthy.
func probe(host string) {
	quick := http.Client{Timeout: time.Second}
	isHealthy := func(address string) bool {
		response, err := quick.Get("http://" + address + defaultListen + "/healthz")
		return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
	}
	var addresses []string
	for ; ; time.Sleep(probeGap) {
		found, _ := net.LookupHost(host) // the addresses from before may still answer
		addresses = slices.Concat(found, slices.DeleteFunc(addresses, func(a string) bool { return slices.Contains(found, a) }))
		if slices.ContainsFunc(addresses, isHealthy) {
			fmt.Println("up")
		} else {
			fmt.Println("down")
		}
	}
}

const callGap = 100 * time.Millisecond

// call gets the URLs in turn for ever, and prints each answer or failure. It never
// tries twice, and never keeps a connection, so that a load balancer chooses each time.
func call(urls []string) {
	client.Transport = &http.Transport{DisableKeepAlives: true}
	for i := 0; ; i++ {
		if err := get(urls[i%len(urls)]); err != nil {
			fmt.Println("failed at", time.Now().Format(time.TimeOnly), err)
		}
		time.Sleep(callGap)
	}
}
