package compose_test

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/compose"
)

func repeated(count int, format string) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, format, i, i+1)
	}
	return text.String()
}

func TestFilesPastALimitAreRefusedWithItsName(t *testing.T) {
	aliases := "x-0: &a0 x\n" + repeated(30, "x-%[2]d: &a%[2]d [*a%[1]d, *a%[1]d]\n")
	inFolder(t, map[string]string{
		"aliases.yml": aliases, "large.env": "", "growing.env": "A0=x\n" + repeated(30, "A%[2]d=${A%[1]d}${A%[1]d}\n"),
		"labels.yml": "services: {other: {image: x, label_file: $FILE}}", "names.env": "FILE=/dev/zero",
	})
	t.Setenv("HOME", os.Getenv("PWD"))
	if err := errors.Join(os.Truncate("large.env", 33<<20), os.Link("large.env", "shop.labels")); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ text, envFile, want string }{
		{text: strings.Repeat("#", 33<<20), want: "larger than 32 MiB"},
		{text: strings.Repeat("\n", 3_000_001), want: "over 3000000 line ends"},
		{text: "x-a: " + strings.Repeat("[", 101) + strings.Repeat("]", 101), want: "nested over 100 deep"},
		{text: aliases, want: "more than 500000 values"},
		{text: "include: [aliases.yml]", want: "more than 500000 values"},
		{text: "    extends: {file: aliases.yml, service: a}", want: "more than 500000 values"},
		{text: "x-a: &a " + strings.Repeat("y", 1<<20) + "\nx-b: [" + strings.Repeat("*a,", 32) + "]", want: "more than 32 MiB"},
		{text: "x-a: &a [*a]", want: "contains itself"},
		{text: repeated(20_001, "x-%d: %d\n"), want: "over 20000 keys"},
		{text: "    ports: ['1-65535:80', '1-65535:1-65535/udp']", want: "over 100000 ports"},
		{text: "    env_file: [{path: large.env}]", want: "large.env is larger than 32 MiB"},
		{text: "    env_file: ${FILE:-large.env}", want: "large.env is larger than 32 MiB"},
		{text: "    label_file: /dev/zero", want: "larger than 32 MiB"},
		{text: "    label_file: ${FILE:-large.env}", want: "large.env is larger than 32 MiB"},
		{text: "    label_file: ${COMPOSE_PROJECT_NAME}.labels", want: "larger than 32 MiB"},
		{text: "    label_file: ~/shop.labels", want: "larger than 32 MiB"},
		{text: "include: ['${COMPOSE_PROJECT_NAME}.labels']", want: "larger than 32 MiB"},
		{text: "    label_file: growing.env", want: "expands to more than 32 MiB"},
		{text: "    extends: {file: '${FILE:-aliases.yml}', service: a}", want: "more than 500000 values"},
		{text: "    ports: ['${PORTS:-1-65535}:80', '${PORTS:-1-65535}:81/udp']", want: "over 100000 ports"},
		{text: "include: [{path: labels.yml, env_file: names.env}]", want: "larger than 32 MiB"},
		{text: "include: [{path: labels.yml, env_file: growing.env}]", want: "expands to more than 32 MiB"},
		{text: "    label_file: $FILE", envFile: "names.env", want: "larger than 32 MiB"},
		{envFile: "growing.env", want: "expands to more than 32 MiB"},
	} {
		_, err := compose.Load(compose.Options{Files: []string{"-"}, Name: "shop", Stdin: strings.NewReader(goodStart + c.text), EnvFiles: strings.Fields(c.envFile)})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

// Allocations stand in for time: a loader that expands the ranges makes millions.
func TestTooManyPortsAreRefusedBeforeAnyLoaderExpandsThem(t *testing.T) {
	inFolder(t, nil)
	text := goodStart + "    ports: ['${PORTS:-1-65535}:80', '1-65535:1-65535/udp']"
	var err error
	allocations := testing.AllocsPerRun(1, func() {
		_, err = compose.Load(compose.Options{Files: []string{"-"}, Name: "shop", Stdin: strings.NewReader(text)})
	})
	if err == nil || allocations > 65535 {
		t.Errorf("got %v after %.0f allocations, want a refusal after fewer than one for each port", err, allocations)
	}
}
