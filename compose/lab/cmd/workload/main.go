//go:build linux

// Workload holds a given CPU, memory, network and disk load and answers health checks.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/docker/go-units"
)

const defaultListen = ":8080"

type settings struct {
	cpus                  float64
	memoryBytes           int64
	diskBytes             int64
	diskBytesPerSecond    int64
	networkBitsPerSecond  int64
	peer, dir, listen     string
	printFile             string
	unhealthy             bool
	exitAfter             time.Duration
	exitCode, connections int
}

func main() {
	check(dispatch(os.Args[1:]))
}

// check ends the program on any error: a load that silently stopped would spoil a test.
func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "workload:", err)
		os.Exit(1)
	}
}

func dispatch(args []string) error {
	switch {
	case len(args) == 1 && args[0] == "health":
		return get("http://127.0.0.1" + defaultListen + "/healthz")
	case len(args) == 2 && args[0] == "get":
		return get(args[1])
	case len(args) == 2 && args[0] == "probe":
		probe(args[1])
	case len(args) > 1 && args[0] == "call":
		call(args[1:])
	case len(args) == 2 && args[0] == "cat":
		return cat(args[1])
	}
	s, err := parse(args)
	if err != nil {
		return err
	}
	return hold(s)
}

func parse(args []string) (settings, error) {
	var s settings
	flags := flag.NewFlagSet("workload", flag.ExitOnError)
	size := func(name, help string, bytes *int64) {
		flags.Func(name, help, func(text string) (err error) {
			*bytes, err = units.RAMInBytes(text)
			return err
		})
	}
	flags.Float64Var(&s.cpus, "cpus", 0, "cores to keep busy")
	size("memory", "resident memory to hold, such as 900M", &s.memoryBytes)
	size("disk", "disk space to fill", &s.diskBytes)
	size("disk-io", "size to write and sync every second", &s.diskBytesPerSecond)
	flags.Func("network", "rate to send to --peer, such as 10Mbit", func(text string) (err error) {
		number, ok := strings.CutSuffix(text, "bit")
		if !ok {
			return errors.New("write a rate such as 10Mbit")
		}
		s.networkBitsPerSecond, err = units.FromHumanSize(number)
		return err
	})
	flags.StringVar(&s.peer, "peer", "", "HOST:PORT of the workload that receives --network")
	flags.IntVar(&s.connections, "connections", 0, "idle connections to keep open to --peer")
	flags.StringVar(&s.dir, "dir", ".", "folder for --disk and --disk-io")
	flags.StringVar(&s.listen, "listen", defaultListen, "address to serve on; empty for none")
	flags.StringVar(&s.printFile, "print", "", "file to print at start")
	flags.BoolVar(&s.unhealthy, "unhealthy", false, "fail every health check")
	flags.Func("unhealthy-on", "fail every health check if $NODE is this", func(node string) error {
		s.unhealthy = os.Getenv("NODE") == node
		return nil
	})
	flags.DurationVar(&s.exitAfter, "exit-after", 0, "exit this long after becoming ready")
	flags.IntVar(&s.exitCode, "exit-code", 0, "exit code for --exit-after")
	if err := flags.Parse(args); err != nil {
		return s, err
	}
	switch {
	case flags.NArg() > 0:
		return s, fmt.Errorf("unexpected %q; give flags, health, get URL, call URL..., probe HOST or cat FILE", flags.Arg(0))
	case s.cpus < 0:
		return s, errors.New("--cpus cannot be negative")
	case (s.networkBitsPerSecond > 0 || s.connections > 0) != (s.peer != ""):
		return s, errors.New("give --peer together with --network or --connections")
	case s.exitCode != 0 && s.exitAfter <= 0:
		return s, errors.New("--exit-code needs --exit-after")
	}
	return s, nil
}

func hold(s settings) error {
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM, syscall.SIGINT)
	go func() {
		<-stop
		os.Exit(0)
	}()

	if s.printFile != "" {
		if err := cat(s.printFile); err != nil {
			return err
		}
	}
	if err := holdMemory(s.memoryBytes); err != nil {
		return err
	}
	if s.diskBytes > 0 {
		filler, err := fillDisk(s.dir, s.diskBytes)
		if err != nil {
			return err
		}
		defer filler.Close()
	}
	burnCPU(s.cpus)
	if s.diskBytesPerSecond > 0 {
		go func() { check(writeDisk(s.dir, s.diskBytesPerSecond)) }()
	}
	if s.networkBitsPerSecond > 0 {
		go send(s.peer, s.networkBitsPerSecond/8)
	}
	for range s.connections {
		conn, err := net.Dial("tcp", s.peer)
		if err != nil {
			return err
		}
		defer conn.Close()
	}
	if s.listen != "" {
		listener, err := net.Listen("tcp", s.listen)
		if err != nil {
			return err
		}
		go func() { check(http.Serve(listener, handler(s))) }()
	}
	fmt.Println("ready")

	if s.exitAfter > 0 {
		time.AfterFunc(s.exitAfter, func() { os.Exit(s.exitCode) })
	}
	for {
		time.Sleep(time.Hour)
	}
}

func handler(s settings) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if s.unhealthy {
			http.Error(w, "unhealthy on request", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok", os.Getenv("WORKLOAD_VERSION"))
	})
	mux.HandleFunc("POST /sink", func(w http.ResponseWriter, r *http.Request) {
		if _, err := io.Copy(io.Discard, r.Body); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	})
	return mux
}

var client = http.Client{Timeout: 5 * time.Second}

func get(url string) error {
	response, err := client.Get(url)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.Copy(os.Stdout, response.Body); err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, response.Status)
	}
	return nil
}

func cat(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	_, err = os.Stdout.Write(data)
	return err
}
