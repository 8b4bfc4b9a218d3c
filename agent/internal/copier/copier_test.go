package copier

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/swarmplace/swarmplace/internal/wire"
)

func TestAnOrderAdmitsOneAgentToOneVolumeOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(nil)
		want := func(volume, key string, want bool) {
			t.Helper()
			if _, got := c.Admit(volume, key); got != want {
				t.Errorf("%s from %s: got %t", volume, key, got)
			}
		}
		order := wire.CopyOrder{Volume: "data", PeerKey: "source"}
		want("data", "source", false)
		c.Expect(order)
		want("data", "stranger", false)
		want("other", "source", false)
		want("data", "source", true)
		want("data", "source", false)

		c.Expect(order)
		time.Sleep(wire.CopySilence + time.Second)
		want("data", "source", false)
	})
}
