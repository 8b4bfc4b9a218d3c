package copier

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/swarmplace/swarmplace/internal/wire"
)

// frame is what two agents send each other in a copy. An empty one only shows that its sender lives.
type frame struct {
	// Volume is in the sender's first frame.
	Volume *volumeSpec
	Data   []byte
	// Error ends the copy.
	Error string
}

type volumeSpec struct{ Options, Labels map[string]string }

// frameBytes keeps a frame well within [wire.CopySilence] at the lowest bandwidth that makes sense.
const frameBytes = 32 << 10

// link carries a copy between two agents. When it fails, it ends the copy's context with the cause.
type link struct {
	ctx     context.Context
	fail    context.CancelCauseFunc
	conn    net.Conn
	limiter *rate.Limiter

	reading sync.Mutex
	decoder *gob.Decoder
	unread  []byte

	writing sync.Mutex
	encoder *gob.Encoder
}

// newLink beats until ctx ends. Zero is no limit.
func newLink(ctx context.Context, fail context.CancelCauseFunc, conn net.Conn, bitsPerSec int64) *link {
	l := &link{ctx: ctx, fail: fail, conn: conn, limiter: rate.NewLimiter(rate.Inf, 0), decoder: gob.NewDecoder(conn), encoder: gob.NewEncoder(conn)}
	if bitsPerSec > 0 {
		l.limiter = rate.NewLimiter(rate.Limit(bitsPerSec)/8, 2*frameBytes)
	}
	go func() {
		for beats := time.Tick(wire.CopyBeat); ctx.Err() == nil; {
			select {
			case <-beats:
				_ = l.send(frame{}) // the next read says why
			case <-ctx.Done():
			}
		}
	}()
	return l
}

func (l *link) send(f frame) error {
	l.writing.Lock()
	defer l.writing.Unlock()
	// A receiver whose disk is slow stops reading for a while, and so gets longer than one that is silent.
	err := cmp.Or(l.conn.SetWriteDeadline(time.Now().Add(3*wire.CopySilence)), l.ctx.Err())
	if err == nil {
		err = l.encoder.Encode(f)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		l.fail(fmt.Errorf("lost the link between the two agents: %w", err))
	}
	return err
}

func (l *link) receive() (f frame, err error) {
	l.reading.Lock()
	defer l.reading.Unlock()
	if err = cmp.Or(l.conn.SetReadDeadline(time.Now().Add(wire.CopySilence)), l.ctx.Err()); err == nil {
		err = l.decoder.Decode(&f)
	}
	switch {
	case err != nil:
		err = fmt.Errorf("lost the link between the two agents: %w", err)
	case f.Error != "":
		err = errors.New("at the destination: " + f.Error)
	default:
		return f, nil
	}
	l.fail(err)
	return f, err
}

// drain reads until the other side hangs up.
func (l *link) drain() {
	for l.ctx.Err() == nil {
		_, _ = l.receive() // an error ends the context
	}
}

func (l *link) Read(p []byte) (int, error) {
	for len(l.unread) == 0 {
		f, err := l.receive()
		if err != nil {
			return 0, err
		}
		l.unread = f.Data
	}
	n := copy(p, l.unread)
	l.unread = l.unread[n:]
	return n, nil
}

func (l *link) Write(p []byte) (n int, err error) {
	for n < len(p) && err == nil {
		data := p[n:min(len(p), n+frameBytes)]
		if err = l.limiter.WaitN(l.ctx, len(data)); err == nil {
			err = l.send(frame{Data: data})
		}
		n += len(data)
	}
	return n, err
}
