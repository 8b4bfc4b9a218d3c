package store

import (
	"strings"
	"testing"

	"github.com/moby/moby/api/types/swarm"
)

func stored(version, content string) []swarm.Config {
	labels := map[string]string{versionLabel: version, contentLabel: content}
	return []swarm.Config{{Spec: swarm.ConfigSpec{Annotations: swarm.Annotations{Name: "notes", Labels: labels}}}}
}

func TestRead(t *testing.T) {
	notes := Document[[]string]{Name: "notes", Version: 1}
	content, err := Encode([]string{"a", "b"})
	if err != nil {
		t.Fatal(err)
	}
	if got, err := notes.Read(stored("1", content)); err != nil || strings.Join(got, "") != "ab" {
		t.Errorf("got %v, %v", got, err)
	}
	if got, err := notes.Read(nil); err != nil || got != nil {
		t.Errorf("a missing document gave %v, %v", got, err)
	}
	for want, configs := range map[string][]swarm.Config{
		"upgrade swarmplace": stored("2", content),
		"damaged":            stored("1", content[:len(content)/2]),
		"not swarmplace's":   stored("", ""),
	} {
		if _, err := notes.Read(configs); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
