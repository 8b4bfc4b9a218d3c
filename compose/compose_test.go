package compose_test

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/swarmplace/swarmplace/compose"
	"github.com/swarmplace/swarmplace/placement"
)

// inFolder makes a folder named shop with the files in it, and changes into it.
func inFolder(t *testing.T, files map[string]string) {
	t.Helper()
	folder := t.TempDir() + "/shop"
	if err := os.Mkdir(folder, 0o700); err != nil {
		t.Fatal(err)
	}
	t.Chdir(folder)
	for name, content := range files {
		if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
}

func mustLoad(t *testing.T, options compose.Options) *compose.Stack {
	t.Helper()
	stack, err := compose.Load(options)
	if err != nil {
		t.Fatal(err)
	}
	return stack
}

// outcome renders all that a caller can see of a load.
func outcome(t *testing.T, stack *compose.Stack, err error) string {
	t.Helper()
	if err != nil {
		return err.Error()
	}
	fields, err := json.MarshalIndent(stack, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	printed, err := stack.YAML()
	if err != nil {
		t.Fatal(err)
	}
	return string(fields) + string(printed)
}

var fullStack = compose.Options{Files: []string{"testdata/full.yml", "testdata/override.yml"}, Name: "shop", Environ: []string{"TAG=1.27"}}

func TestLoad(t *testing.T) {
	stack := mustLoad(t, fullStack)
	wanted, err := stack.Wanted()
	if err != nil {
		t.Fatal(err)
	}
	overlay := []placement.Plugin{{Kind: placement.NetworkPlugin, Name: "overlay"}}
	want := []placement.Service{
		{Name: "shop_db", Stack: "shop", Replicas: 1, Image: "postgres:17", Plugins: overlay, Volumes: []string{"shop_data"}, Collides: true},
		{
			Name: "shop_web", Stack: "shop", Replicas: 5, Image: "nginx:1.27", Plugins: overlay,
			Reserved:    placement.Reservation{MemoryBytes: 64 << 20},
			Demand:      placement.Sizes{placement.CPU: 5e8},
			Constraints: []string{"node.role == worker", "node.labels.zone != b"},
			HostPorts:   []placement.HostPort{{Port: 8080, Protocol: "tcp"}},
			LocalData:   true, Binds: []string{"/srv/a", "/srv/z"}, DataPaths: []string{"/srv/a", "/srv/z"}, Collides: true,
		},
	}
	if diff := cmp.Diff(want, wanted); diff != "" {
		t.Errorf("Wanted (-want +got):\n%s", diff)
	}
	if len(stack.Networks) != 2 || stack.Networks["shop_back"].Driver != "overlay" || stack.Networks["shop_default"].Driver != "overlay" {
		t.Errorf("networks = %v", stack.Networks)
	}
	if !slices.Equal(stack.ExternalNetworks, []string{"edge", "metrics"}) {
		t.Errorf("external networks = %v", stack.ExternalNetworks)
	}
	if len(stack.Secrets) != 2 || stack.Secrets[0].Name != "shop_key" || string(stack.Secrets[0].Data) != "content\n" || len(stack.Configs) != 1 {
		t.Errorf("secrets = %v, configs = %v", stack.Secrets, stack.Configs)
	}
	if len(stack.Warnings) > 0 {
		t.Errorf("warnings = %q", stack.Warnings)
	}

	container := stack.Services[1].TaskTemplate.ContainerSpec
	var references []string
	for _, secret := range container.Secrets {
		references = append(references, secret.SecretID+secret.SecretName+" "+secret.File.Name)
	}
	for _, config := range container.Configs {
		references = append(references, config.ConfigID+config.ConfigName)
	}
	references = append(references, container.Privileges.CredentialSpec.Config)
	if diff := cmp.Diff([]string{"shop_key a", "shop_key b", "shop_key c", "vault vault", "shop_site", "shop_site", "shop_site"}, references); diff != "" {
		t.Errorf("references (-want +got):\n%s", diff)
	}
	// Sorting these would restart a service that Docker deployed.
	if !slices.Equal(container.Hosts, []string{"10.0.0.2 z", "10.0.0.1 a"}) || container.Mounts[0].Target != "/z" {
		t.Errorf("hosts %v or mounts %v were reordered", container.Hosts, container.Mounts)
	}
}

func TestLoadIsRepeatable(t *testing.T) {
	first := outcome(t, mustLoad(t, fullStack), nil)
	for range 20 {
		if diff := cmp.Diff(first, outcome(t, mustLoad(t, fullStack), nil)); diff != "" {
			t.Fatal(diff)
		}
	}
}

func TestYAMLIsResolvedAndLoadsAgain(t *testing.T) {
	stack := mustLoad(t, fullStack)
	printed, err := stack.YAML()
	if err != nil {
		t.Fatal(err)
	}
	if text := string(printed); !strings.Contains(text, "image: nginx:1.27") || strings.Contains(text, "com.docker.stack") {
		t.Errorf("want variables filled in and no labels of the converter's:\n%s", text)
	}
	again := mustLoad(t, compose.Options{Files: []string{"-"}, Name: stack.Name, Stdin: strings.NewReader(string(printed))})
	if diff := cmp.Diff(outcome(t, stack, nil), outcome(t, again, nil)); diff != "" {
		t.Error(diff)
	}
}

func TestStackName(t *testing.T) {
	const services = "services: {web: {image: nginx}}\n"
	inFolder(t, map[string]string{
		"stack.yml": services, "docker-compose.yaml": services, "blog.yml": services, "blog.prod.yml": services,
		"named.yml": "name: site-${STAGE}\n" + services, "bad.yml": "name: my site\n" + services,
	})
	for _, test := range []struct{ file, given, want, wantErr string }{
		{file: "stack.yml", want: "shop"},
		{file: "docker-compose.yaml", want: "shop"},
		{file: "blog.yml", want: "blog"},
		{file: "blog.prod.yml", want: "blog-prod"},
		{file: "named.yml", want: "site-test"},
		{file: "named.yml", given: "other", want: "other"},
		{file: "bad.yml", wantErr: `bad.yml:1: name: "my site" cannot name a stack`},
		{file: "-", wantErr: "needs a name"},
		{file: "blog.yml", given: "a.b", wantErr: "cannot name a stack"},
		{file: "blog.yml", given: strings.Repeat("a", 60), wantErr: "has 64 characters, and Swarm allows 63"},
	} {
		stack, err := compose.Load(compose.Options{
			Files: []string{test.file}, Name: test.given, Stdin: strings.NewReader(services), Environ: []string{"STAGE=test"},
		})
		switch {
		case err != nil && (test.wantErr == "" || !strings.Contains(err.Error(), test.wantErr)):
			t.Errorf("%+v: %v", test, err)
		case err == nil && stack.Name != test.want:
			t.Errorf("%+v: named %s", test, stack.Name)
		}
	}
}

func TestAServiceWithoutAnImageLoadsButIsNotWanted(t *testing.T) {
	inFolder(t, map[string]string{"stack.yml": "services:\n  web:\n    build: .\n"})
	_, err := mustLoad(t, compose.Options{Files: []string{"stack.yml"}}).Wanted()
	if err == nil || !strings.HasPrefix(err.Error(), "stack.yml:2: services.web: has no image") {
		t.Errorf("got %v", err)
	}
}

func TestWarnings(t *testing.T) {
	inFolder(t, map[string]string{
		"stack.yml": `services:
  web:
    image: nginx${SUFFIX}${OPTIONAL:-}
    privileged: true
    container_name: web
    depends_on: [db]
    tmpfs: /run
    restart: "no"
    labels: {swarmplace.demand.cpus: "1"}
    dns: [resolver]
    extra_hosts: [nowhere]
    ports: ["127.0.0.1:53:53/tcp", "53:53/udp"]
    networks: {default: {ipv4_address: 10.0.0.9}}
    secrets: [{source: key, taget: k}]
    deploy: {placement: {preferences: [{spread: zone}]}}
secrets: {key: {external: true}}
---
services: {}
`,
		"more.yml": "services: {web: {ports: ['80:80']}}\n",
	})
	warnings := mustLoad(t, compose.Options{Files: []string{"stack.yml", "more.yml"}}).Warnings
	want := []string{
		"stack.yml:3: variable SUFFIX is not set", "stack.yml:4: services.web.privileged: ignored", "stack.yml:5:", "stack.yml:6:",
		"stack.yml:7:", "stack.yml:8:", "move it to deploy.labels", "stack.yml:10:", "stack.yml:11:", "ignoring IP-address",
		"stack.yml:12: services.web.ports: merging", "stack.yml:13:", "secrets[0].taget: ignored", "stack.yml:15:", "only the first YAML document",
	}
	for _, text := range want {
		if !slices.ContainsFunc(warnings, func(warning string) bool { return strings.Contains(warning, text) }) {
			t.Errorf("no warning has %q", text)
		}
	}
	if len(warnings) != len(want) {
		t.Errorf("got %d warnings, want %d:\n%s", len(warnings), len(want), strings.Join(warnings, "\n"))
	}
}
