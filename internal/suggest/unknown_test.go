package suggest_test

import (
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/internal/suggest"
)

func TestUnknown(t *testing.T) {
	for name, want := range map[string]string{"shop_wbe": "did you mean shop_web?", "db": "did you mean shop_db?", "blog": "`ps` lists them"} {
		if got := suggest.Unknown("service", name, []string{"shop_db", "shop_web"}, "ps"); !strings.HasSuffix(got, want) {
			t.Errorf("%s: %s", name, got)
		}
	}
}
