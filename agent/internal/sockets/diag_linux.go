package sockets

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// These are from linux/inet_diag.h and linux/sock_diag.h.
const (
	requestBytes, answerBytes = 60, 72
	getSockets                = 18
	infoAttribute             = 2
	// The groups that announce the end of each IPv4 and IPv6 TCP socket.
	endedGroups = 1<<0 | 1<<2
)

// dumpRequest asks for the TCP sockets that listen, or have counters. The kernel walks the whole host's table for each request,
// so this is a struct inet_diag_req, whose successor needs one request for IPv4 and one for IPv6.
func dumpRequest() netlink.Message {
	const idle = 1<<unix.BPF_TCP_TIME_WAIT | 1<<unix.BPF_TCP_SYN_RECV | 1<<unix.BPF_TCP_CLOSE
	request := make([]byte, requestBytes)
	request[3] = 1 << (infoAttribute - 1)
	binary.NativeEndian.PutUint32(request[52:], (1<<unix.BPF_TCP_NEW_SYN_RECV-1)&^idle)
	return netlink.Message{Header: netlink.Header{Type: getSockets, Flags: netlink.Request | netlink.Dump}, Data: request}
}

type socket struct {
	Route
	// cookie is the kernel's number for it, which is never used again.
	cookie, bytes uint64
	localPort     uint16
	listens       bool
}

// parseSocket reads a struct inet_diag_msg, and the struct tcp_info among the attributes that follow it.
func parseSocket(data []byte) (s socket, ok bool) {
	if len(data) < answerBytes {
		return s, false
	}
	address := func(field []byte) netip.Addr {
		if data[0] == unix.AF_INET {
			return netip.AddrFrom4([4]byte(field))
		}
		return netip.AddrFrom16([16]byte(field)).Unmap()
	}
	s = socket{
		Route:  Route{address(data[8:]), address(data[24:])},
		cookie: binary.NativeEndian.Uint64(data[44:]), localPort: binary.BigEndian.Uint16(data[4:]), listens: data[1] == unix.BPF_TCP_LISTEN,
	}
	attributes, err := netlink.NewAttributeDecoder(data[answerBytes:])
	for err == nil && attributes.Next() {
		if attributes.Type() == infoAttribute {
			attributes.Do(func(info []byte) error {
				const acked, received = unsafe.Offsetof(unix.TCPInfo{}.Bytes_acked), unsafe.Offsetof(unix.TCPInfo{}.Bytes_received)
				if ok = len(info) >= int(received)+8; ok {
					s.bytes = binary.NativeEndian.Uint64(info[acked:]) + binary.NativeEndian.Uint64(info[received:])
				}
				return nil
			})
		}
	}
	return s, ok || s.listens
}
