package compose_test

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/google/go-cmp/cmp"

	"github.com/swarmplace/swarmplace/compose"
)

func specsOf(t *testing.T, stack *compose.Stack) string {
	t.Helper()
	encoded, err := json.MarshalIndent(stack.Services, "", " ")
	if err != nil {
		t.Fatal(err)
	}
	return string(encoded)
}

func powerShell(text string) string {
	encoded := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(strings.ReplaceAll(text, "\n", "\r\n"))) {
		encoded = append(encoded, byte(unit), byte(unit>>8))
	}
	return string(encoded)
}

// Each kind of file must give the services of a plain stack file that says the same.
func TestComposeFiles(t *testing.T) {
	for name, test := range map[string]struct {
		files         map[string]string
		options       compose.Options
		same, warning string
	}{
		"a name, and so .env": {
			files: map[string]string{"a.yml": "name: shop\nservices: {web: {image: 'x:${TAG}'}}", ".env": "TAG=2"},
			same:  "web: {image: 'x:2'}", warning: ".env sets TAG",
		},
		"a .env from PowerShell": {
			files: map[string]string{"a.yml": "name: shop\nservices: {web: {image: x, environment: [A=$A]}}", ".env": powerShell("A=gr\u00fc\u00df\n")},
			same:  "web: {image: x, environment: [A=gr\u00fc\u00df]}", warning: ".env sets A",
		},
		"a stack file leaves .env unread": {
			files: map[string]string{"a.yml": "services: {web: {image: 'x:${TAG:-1}'}}", ".env": "TAG=2"},
			same:  "web: {image: 'x:1'}", warning: ".env would change it",
		},
		"env files, the last first, under the environment": {
			files:   map[string]string{"a.yml": "services: {web: {image: '${A}${B}${C}'}}", "1.env": "A=a\nB=x", "2.env": "B=b\nC=x"},
			options: compose.Options{EnvFiles: []string{"1.env", "2.env"}, Environ: []string{"C=c"}},
			same:    "web: {image: abc}",
		},
		"long depends_on": {
			files: map[string]string{"a.yml": "services: {db: {image: x}, web: {image: x, depends_on: {db: {condition: service_completed_successfully}}}}"},
			same:  "db: {image: x, deploy: {restart_policy: {condition: on-failure}}}, web: {image: x}", warning: "services.web.depends_on: ignored",
		},
		"profiles": {
			files:   map[string]string{"a.yml": "services: {web: {image: x, profiles: [on]}, debug: {image: x, profiles: [off]}}"},
			options: compose.Options{Profiles: []string{"on"}},
			same:    "web: {image: x}", warning: "pass --profile off",
		},
		"extends and include": {
			files: map[string]string{
				"a.yml":    "include: [more.yml]\nservices: {web: {extends: {file: base.yml, service: base}, user: me}}",
				"base.yml": "services: {base: {image: x, privileged: true}}", "more.yml": "services: {db: {image: y}}",
			},
			same: "web: {image: x, user: me}, db: {image: y}", warning: "services.web.privileged: ignored",
		},
		"!reset": {
			files:   map[string]string{"a.yml": "services: {web: {image: x, ports: ['80:80']}}", "b.yml": "services:\n  web:\n    ports: !reset []"},
			options: compose.Options{Files: []string{"a.yml", "b.yml"}},
			same:    "web: {image: x}",
		},
		"numbers": {
			files: map[string]string{"a.yml": "services: {web: {image: x, cpus: 0.3, mem_limit: 1g, deploy: {replicas: '2', resources: {reservations: {cpus: 0.1}}}}}"},
			same:  "web: {image: x, deploy: {replicas: 2, resources: {limits: {cpus: '0.3', memory: 1g}, reservations: {cpus: '0.1'}}}}",
		},
		"GPUs": {
			files:   map[string]string{"a.yml": "services: {web: {image: x, deploy: {resources: {reservations: {devices: [{capabilities: [gpu], count: 2}]}}}}}"},
			same:    "web: {image: x, deploy: {resources: {reservations: {generic_resources: [{discrete_resource_spec: {kind: gpu, value: 2}}]}}}}",
			warning: `generic resource "gpu"`,
		},
		"mounts, ports and a key that Swarm lacks": {
			files:   map[string]string{"a.yml": "services: {web: {image: x, pull_policy: always, command: echo $$A, ports: ['80:81'], volumes: ['/a:/b:ro', /c], extra_hosts: ['h:10.0.0.1']}}"},
			same:    "web: {image: x, command: echo $$A, ports: ['80:81'], volumes: ['/a:/b:ro', /c], extra_hosts: ['h:10.0.0.1']}",
			warning: "services.web.pull_policy: ignored",
		},
		"empty keys in an anchor and a volume": {
			files: map[string]string{"a.yml": "x-a: &a {image: x, labels: , deploy: {labels: }}\nservices: {web: {<<: *a}}\nvolumes: {data: {labels: }}"},
			same:  "web: {image: x}",
		},
		"an empty deploy hides a merged one": {
			files: map[string]string{"a.yml": "x-a: &a {image: x, deploy: {replicas: 3}}\nservices: {web: {<<: *a, deploy: }}"},
			same:  "web: {image: x}",
		},
		"an anchor set in a repeated merge key": {
			files: map[string]string{"a.yml": "services: {web: {<<: &a {user: u}, <<: {image: x}, labels: *a}}"},
			same:  "web: {image: x, user: u, labels: {user: u}}",
		},
		"an SELinux flag on a volume": {
			files: map[string]string{"a.yml": "name: shop\nservices: {web: {image: x, volumes: ['index:/index:Z']}}\nvolumes: {index: }"},
			same:  "web: {image: x, volumes: ['index:/index']}}\nvolumes: {index: ", warning: "SELinux flag is ignored",
		},
		"an optional env file": {
			files: map[string]string{"a.yml": "services: {web: {image: x, env_file: [{path: gone.env, required: false}, a.env], environment: [B=own]}}", "a.env": "A=a\nB=b"},
			same:  "web: {image: x, environment: [A=a, B=own]}",
		},
		"label_file": {
			files: map[string]string{"a.yml": "services: {web: {image: x, label_file: web.labels}}", "web.labels": "a=b"},
			same:  "web: {image: x, labels: {a: b}}",
		},
		"repeated merge keys and empty labels": {
			files: map[string]string{"a.yml": "x-a: &a {image: x, user: a}\nx-b: &b {user: b}\nservices:\n  web:\n    <<: *a\n    <<: *b\n    labels:\n    deploy:\n      labels:\n"},
			same:  "web: {image: x, user: b}",
		},
	} {
		t.Run(name, func(t *testing.T) {
			inFolder(t, test.files)
			if test.options.Name = "shop"; test.options.Files == nil {
				test.options.Files = []string{"a.yml"}
			}
			got := mustLoad(t, test.options)
			want := mustLoad(t, compose.Options{Files: []string{"-"}, Name: "shop", Stdin: strings.NewReader("services: {" + test.same + "}")})
			if diff := cmp.Diff(specsOf(t, want), specsOf(t, got)); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}
			if test.warning == "" && len(got.Warnings) > 0 || test.warning != "" && (len(got.Warnings) != 1 || !strings.Contains(got.Warnings[0], test.warning)) {
				t.Errorf("the warnings are %q, want %q", got.Warnings, test.warning)
			}
		})
	}
}

func TestInlineConfigKeepsItsTemplateDriver(t *testing.T) {
	stack := mustLoad(t, compose.Options{Files: []string{"-"}, Name: "shop", Stdin: strings.NewReader(
		"services: {web: {image: x, configs: [site]}}\nconfigs: {site: {content: hello, template_driver: golang}}")})
	if got := stack.Configs[0].Templating; got == nil || got.Name != "golang" {
		t.Errorf("the templating is %+v, want golang", got)
	}
}

func TestComposeFaultsHideValues(t *testing.T) {
	for want, files := range map[string]map[string]string{
		".env:2: not a valid env file": {"a.yml": "name: shop\nservices: {web: {image: x, cpus: 1}}", ".env": "A=1\nB C=" + password},
		"gone.env":                     {"a.yml": "services: {web: {image: x, env_file: [{path: gone.env}]}}"},
		"web.networks":                 {"a.yml": "version: '2.4'\nservices: {web: {image: x, networks: 5}}"},
		"imgae":                        {"a.yml": "services: {web: {imgae: x, cpus: 1}}"},
		"has a $ that starts no":       {"a.yml": "services: {web: {image: x, cpus: 1, environment: {A: '" + password + "${'}}}"},
		"mem_limit":                    {"a.yml": "services: {web: {image: x, mem_limit: $SECRET}}", ".env": "SECRET=" + password},
	} {
		inFolder(t, files)
		if _, err := compose.Load(compose.Options{Files: []string{"a.yml"}}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), password) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
