package compose_test

import (
	"strings"
	"testing"

	"github.com/swarmplace/swarmplace/compose"
)

const password = "hunter2"

// badServices holds what follows line 3 of a stack file, and the message that it must give.
var badServices = map[string]string{
	"    imgae: x":                    "4: services.web.imgae: unknown key; did you mean image?",
	"    deploy:\n      replica: 2":   "5: services.web.deploy.replica: unknown key; did you mean replicas?",
	"    zz: 1\n    aa: 1\n    mm: 1": "4: services.web.zz: unknown key",
	"    image: again":                `4: not valid YAML: mapping key "image" already defined at line 3`,
	"    depends_on: {db: {}}":        "services.web.depends_on.db missing property 'condition'",
	"  a b: {image: x}":               "4: services.a b: is not a valid name",
	"  a.b: {image: x}":               `4: services.a.b: the name "shop_a.b" is not one that Swarm accepts`,
	"  db: {image: 'x:${TAG}'}":       "(empty, because not set: TAG)",

	"    environment: {1: hunter2}":           "4: services.web.environment: ",
	"    environment: [A=1, 'B=hunter2{{']":   "4: services.web.environment[1]: Swarm reads {{ as a template",
	"    environment: {A: '${NEEDED:?why}'}":  "4: services.web.environment.A: variable NEEDED needs a value; export it: why",
	"    env_file: bad.env":                   "4: services.web.env_file: the env file is not valid",
	"    env_file: gone.env":                  "4: services.web.env_file: cannot read",
	"    deploy: {replicas: '${SECRET}'}":     "4: services.web.deploy.replicas: does not come to the number",
	"    deploy: {mode: '${SECRET}'}":         "4: services.web.deploy.mode: unknown mode: ${SECRET}; use",
	"    stop_grace_period: ${SECRET}":        "4: services.web.stop_grace_period: ",
	"    ports: ['${PAIR}']":                  "4: services.web.ports[0]: ",
	"    deploy: {replicas: -1}":              "4: services.web.deploy.replicas: is negative",
	"    deploy: {replicas: 2000000}":         "outside the limit",
	"    deploy: {mode: global, replicas: 2}": "4: services.web.deploy.replicas: replicas can only",

	"    deploy:\n      labels:\n        - a=b\n        - swarmplace.demand.cpu=1":   "7: services.web.deploy.labels[1]: label swarmplace.demand.cpu: unknown label; did you mean",
	"    deploy:\n      placement:\n        constraints:\n          - node.role = x": "7: services.web.deploy.placement.constraints[0]: ",
	"    deploy: {resources: {limits: {memory: lots}}}":                              "4: services.web.deploy.resources.limits.memory: ",
	"    deploy: {resources: {reservations: {memory: '512'}}}":                       "reservations.memory: is too small",
	"    deploy: {resources: {reservations: {cpus: '-1'}}}":                          "reservations.cpus: is negative",
	"    deploy: {resources: {reservations: {cpus: NaN}}}":                           "NaN",
	"    deploy: {resources: {reservations: {cpus: '1e30'}}}":                        "4: services.web.deploy: cpu reservation is over the limit",
	"    deploy: {resources: {limits: {memory: 99999999999999999999G}}}":             "limits.memory: is negative, or too large",
	"  web: {image: y}": "already defined",
	"    deploy: {restart_policy: {condition: always}}":                                `condition: "always" is not known to Swarm`,
	"    deploy: {update_config: {delay: -1s}}":                                        "delay: is negative",
	"    deploy: {mode: replicated-job, update_config: {}}":                            "a job cannot have one",
	"    ports: ['80:80']\n    deploy: {endpoint_mode: dnsrr}":                         "4: services.web.ports: the routing mesh does not work",
	"    ports: ['80:80']\n  www: {image: x, ports: ['80:81']}":                        "5: services.www.ports: port 80/tcp is already published by shop_web",
	"    ports: [{target: 80, published: 70000}]":                                      "70000 is not a port",
	"    volumes: ['/a:/x', '/b:/x']":                                                  "two mounts have the target /x",
	"    volumes:\n      - type: bind\n        source: /a\n        read_only: perhaps": "7: services.web.volumes[0].read_only: must be a boolean",
	"    volumes:\n      - target: /a":                                                 "5: services.web.volumes[0]: ",
	"    volumes: ['data:/x']":                                                         `4: services.web.volumes: undefined volume "data"; declare it under the top-level volumes`,
	"    networks: [c, b, a]":                                                          `4: services.web.networks: undefined network "a"`,
	"    healthcheck: {interval: 1us}":                                                 "interval: is too short",

	"secrets: {key: {file: gone}}":                            "4: secrets.key: cannot read",
	"secrets: {key: {file: empty}}":                           "is empty",
	"secrets: {key: {file: large}}":                           "Swarm takes fewer than 512000",
	"configs: {site: {}}":                                     "4: configs.site: has no content",
	"networks: {default: {ipam: {config: [{subnet: 10/8}]}}}": `"10/8" is not a subnet`,
	"volumes: {data: {external: true, driver: x}}":            "conflicting parameters",
	"version: 3.8":                                            "4: version: must be a string",
}

const goodStart = "services:\n  web:\n    image: nginx\n"

func TestLoadRefuses(t *testing.T) {
	inFolder(t, map[string]string{"bad.env": "A " + password + "\n", "empty": "", "large": strings.Repeat("x", 500<<10)})
	for rest, want := range badServices {
		_, err := compose.Load(compose.Options{
			Files: []string{"-"}, Name: "shop", Stdin: strings.NewReader(goodStart + rest),
			Environ: []string{"SECRET=" + password, "PAIR=80:" + password},
		})
		if err == nil || !strings.HasPrefix(err.Error(), "standard input:") || !strings.Contains(err.Error(), want) ||
			strings.Contains(err.Error(), password) {
			t.Errorf("%s\n got: %v\nwant: %s", rest, err, want)
		}
	}
}

func TestTheFirstOfSeveralFaultsIsAlwaysTheOneReported(t *testing.T) {
	const text = "services:\n  z: {init: 1, tty: 1}\n  a: {user: []}\n  m: {ports: x}\n"
	for range 10 {
		_, err := compose.Load(compose.Options{Files: []string{"-"}, Name: "shop", Stdin: strings.NewReader(text)})
		if want := "standard input:2: services.z.init: must be a boolean"; err == nil || err.Error() != want {
			t.Fatalf("got %v, want %s", err, want)
		}
	}
}

func TestErrorsNameTheFileAtFault(t *testing.T) {
	inFolder(t, map[string]string{
		"stack.yml":  goodStart,
		"typo.yml":   "x-base: &base\n  imgae: x\nservices:\n  web:\n    <<: *base\n",
		"policy.yml": "services:\n  web:\n    deploy: {endpoint_mode: mesh}\n",
	})
	for second, want := range map[string]string{
		"typo.yml":   "typo.yml:2: services.web.imgae: unknown key",
		"policy.yml": "policy.yml:3: services.web.deploy.endpoint_mode:",
		"gone.yml":   "cannot read gone.yml",
	} {
		if _, err := compose.Load(compose.Options{Files: []string{"stack.yml", second}}); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	for _, seed := range []string{"", "[]", "a: &a [*a]", "services: {web: ~}", "1: 2", goodStart, goodStart + "    ports: ['80:80']"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		stack, err := compose.Load(compose.Options{Files: []string{"-"}, Name: "shop", Stdin: strings.NewReader(text)})
		if err != nil {
			if !strings.HasPrefix(err.Error(), "standard input") {
				t.Errorf("the error does not name the file: %v", err)
			}
			return
		}
		if _, err := stack.YAML(); err != nil {
			t.Error(err)
		}
	})
}
