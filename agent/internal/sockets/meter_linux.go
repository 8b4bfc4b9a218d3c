package sockets

import (
	"errors"
	"maps"
	"os"
	"sync"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Meter watches one network namespace, and keeps it alive until it is closed.
type Meter struct {
	// ended hears of each socket's end, so that a connection between two readings is counted too.
	asking, ended *netlink.Conn
	listening     sync.WaitGroup

	mu      sync.Mutex
	reading Reading
	// served holds the ports that take connections. Those are counted at the end that opened them.
	served map[uint16]bool
	// brief has the bytes of sockets that began and ended since the last reading. Their port may have been opened for connections meanwhile.
	brief map[origin]uint64
	// counted is keyed by cookie.
	counted map[uint64]count
}

type origin struct {
	Route
	localPort uint16
}

type count struct {
	bytes uint64
	at    time.Time
}

// A socket that has been reset is not listed, but ends only when its program closes it. forgetAfter allows for that.
const forgetAfter = 24 * time.Hour

// Open starts to count in the namespace at path, or with no path in the caller's.
// That takes CAP_NET_ADMIN, and for another namespace CAP_SYS_ADMIN.
func Open(path string) (_ *Meter, err error) {
	var config netlink.Config
	if path != "" {
		namespace, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer namespace.Close() //nolint:errcheck // Nothing was written.
		config.NetNS = int(namespace.Fd())
	}
	m := &Meter{reading: Reading{Bytes: map[Route]uint64{}}, brief: map[origin]uint64{}, counted: map[uint64]count{}}
	if m.asking, err = netlink.Dial(unix.NETLINK_SOCK_DIAG, &config); err != nil {
		return nil, err
	}
	// What was carried before now is read, and dropped.
	if _, err = m.Read(); err == nil {
		config.Groups = endedGroups
		m.ended, err = netlink.Dial(unix.NETLINK_SOCK_DIAG, &config)
	}
	if err != nil {
		return nil, errors.Join(err, m.asking.Close())
	}
	m.listening.Go(m.countEnded)
	return m, nil
}

// Close lets go of the namespace.
func (m *Meter) Close() {
	_, _ = m.asking.Close(), m.ended.Close()
	m.listening.Wait()
}

func (m *Meter) countEnded() {
	for {
		messages, err := m.ended.Receive()
		if err != nil && !errors.Is(err, unix.ENOBUFS) {
			return
		}
		m.mu.Lock()
		m.reading.IsShort = m.reading.IsShort || err != nil
		for _, message := range messages {
			s, ok := parseSocket(message.Data)
			if _, isKnown := m.counted[s.cookie]; ok && isKnown {
				m.add(s)
				delete(m.counted, s.cookie)
			} else if ok && !m.served[s.localPort] {
				m.brief[origin{s.Route, s.localPort}] += s.bytes
			}
		}
		m.mu.Unlock()
	}
}

// add reports whether the socket is one to count.
func (m *Meter) add(s socket) bool {
	before, isKnown := m.counted[s.cookie]
	if s.listens || !isKnown && m.served[s.localPort] || s.To.IsLoopback() && s.From == s.To {
		return false
	}
	if s.bytes > before.bytes {
		m.reading.Bytes[s.Route] += s.bytes - before.bytes
	}
	return true
}

// Read returns the bytes since the last call.
func (m *Meter) Read() (Reading, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	messages, err := m.asking.Execute(dumpRequest())
	if err != nil {
		return Reading{}, err
	}
	var open []socket
	m.served = map[uint16]bool{}
	for _, message := range messages {
		if s, ok := parseSocket(message.Data); s.listens {
			m.served[s.localPort] = true
		} else if ok {
			open = append(open, s)
		}
	}
	for o, bytes := range m.brief {
		m.add(socket{Route: o.Route, localPort: o.localPort, bytes: bytes})
	}
	clear(m.brief)
	now := time.Now()
	for _, s := range open {
		if m.add(s) {
			m.counted[s.cookie] = count{s.bytes, now}
		}
	}
	maps.DeleteFunc(m.counted, func(_ uint64, c count) bool { return now.Sub(c.at) > forgetAfter })
	reading := m.reading
	m.reading = Reading{Bytes: map[Route]uint64{}}
	return reading, nil
}
