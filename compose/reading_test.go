package compose_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/moby/moby/api/types/swarm"

	"github.com/swarmplace/swarmplace/compose"
)

// otherKeys are added to a service. Only the first leaves it a file that Docker accepts.
var otherKeys = []string{"user: me", "pull_policy: always"}

func loadWeb(t *testing.T, keys string, environ ...string) (*compose.Stack, error) {
	t.Helper()
	return compose.Load(compose.Options{
		Files: []string{"-"}, Name: "shop", Environ: environ, Stdin: strings.NewReader("services: {web: {image: x, " + keys + "}}"),
	})
}

func envOf(stack *compose.Stack) []string { return stack.Services[0].TaskTemplate.ContainerSpec.Env }

func TestValuesAreReadAlikeWhateverOtherKeysAFileHas(t *testing.T) {
	for name, test := range map[string]struct {
		value, envFile, want string
		environ              []string
	}{
		"a hyphen in a message":      {value: "${A:?ask the on-call admin}", environ: []string{"A=hunter2"}, want: "hunter2"},
		"a nested default":           {value: "${A:-${B:-other}}", environ: []string{"A=hunter2"}, want: "hunter2"},
		"a nested default that wins": {value: "${A:-${B:-other}}", environ: []string{"B=hunter2"}, want: "hunter2"},
		"a hyphen after a name":      {value: "$A-tail", environ: []string{"A=hunter2"}, want: "hunter2-tail"},
		"a dollar in an env file":    {envFile: "KEY=hunter2$Tail9word\n", want: "hunter2$Tail9word"},
		"quotes in an env file":      {envFile: "KEY=\"hunter2\" # note\n", want: `"hunter2" # note`},
		"a lone quote":               {envFile: "KEY=\"hunter2\n", want: `"hunter2`},
		"a value of several lines":   {envFile: "KEY=\"hunter2\nTail9word==\n\"\n", want: "hunter2\nTail9word==\n"},
		"a dollar in a default":      {value: "${A:-hunter2$Tail9word}", want: "hunter2"},
		"a shell's env file":         {envFile: "export KEY='hunter2'\n", want: "hunter2"},
		"an env file from Windows":   {envFile: powerShell("KEY=hunter2\n"), want: "hunter2"},
	} {
		for _, other := range otherKeys {
			t.Run(name+", with "+other, func(t *testing.T) {
				inFolder(t, map[string]string{"web.env": test.envFile})
				keys := "env_file: web.env"
				if test.value != "" {
					keys = fmt.Sprintf("environment: {KEY: %q}", test.value)
				}
				stack, err := loadWeb(t, keys+", "+other, test.environ...)
				if err != nil {
					t.Fatal(err)
				}
				if got := envOf(stack); !slices.Equal(got, []string{"KEY=" + test.want}) {
					t.Errorf("the environment is %q, want %q", got, test.want)
				}
				told := fmt.Sprint(stack.Warnings)
				if strings.Contains(told, "hunter2") || strings.Contains(told, "Tail9word") {
					t.Errorf("a warning shows part of the value: %s", told)
				}
				if strings.Contains(test.want, "#") && !strings.Contains(told, "shop_web: environment KEY: Compose would drop") {
					t.Errorf("no warning says that the comment is part of the value: %s", told)
				}
				if test.value != "" && !strings.Contains(told, "shop_web: environment KEY: `docker stack deploy` misreads") {
					t.Errorf("no warning names the setting: %s", told)
				}
			})
		}
	}
}

func TestARequiredVariableIsRequired(t *testing.T) {
	for _, value := range []string{"${A:?ask the on-call admin}", "${A?no-value}", "${A:?set it} ${B:-b}"} {
		for _, other := range otherKeys {
			if _, err := loadWeb(t, fmt.Sprintf("environment: {KEY: %q}, %s", value, other)); err == nil || !strings.Contains(err.Error(), "variable A ") {
				t.Errorf("%s with %s: got %v, want an error that names A", value, other, err)
			}
		}
	}
}

func TestOnlyAMisreadValueIsKept(t *testing.T) {
	inFolder(t, map[string]string{"web.env": "QUOTED='a'\n"})
	stack, err := loadWeb(t, `pull_policy: always, env_file: web.env, environment: {KEY: "${A:?on-call}", OTHER: new}, volumes: ["/$A-data:/data"]`, "A=right")
	if err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct{ running, want []string }{
		{[]string{"KEY=call", "OTHER=old", "QUOTED='a'"}, []string{"KEY=call", "OTHER=new", "QUOTED='a'"}},
		{[]string{"KEY=right", "QUOTED=a"}, []string{"KEY=right", "OTHER=new", "QUOTED=a"}},
		{[]string{"KEY=earlier", "QUOTED=b"}, []string{"KEY=right", "OTHER=new", "QUOTED='a'"}},
	} {
		kept := stack.KeepMisread(func(string) *swarm.ServiceSpec {
			return &swarm.ServiceSpec{TaskTemplate: swarm.TaskSpec{ContainerSpec: &swarm.ContainerSpec{Env: test.running}}}
		})
		if got := envOf(kept); !slices.Equal(got, test.want) {
			t.Errorf("beside %q it has %q, want %q", test.running, got, test.want)
		}
		if warns := len(kept.Warnings) > len(stack.Warnings); warns == slices.Equal(test.want, envOf(stack)) {
			t.Errorf("beside %q it warns: %q", test.running, kept.Warnings)
		}
	}
}

func TestASecretGetsTheVariablesOfItsInclude(t *testing.T) {
	inFolder(t, map[string]string{
		"a.yml": "include: [{path: part.yml, env_file: part.env}]", "b.yml": "include: [part.yml]", "part.env": "TOKEN=example",
		"part.yml": "services: {api: {image: x, secrets: [token]}}\nsecrets: {token: {environment: TOKEN}}",
	})
	if got := string(mustLoad(t, compose.Options{Files: []string{"a.yml"}}).Secrets[0].Data); got != "example" {
		t.Errorf("the secret is %q", got)
	}
	if _, err := compose.Load(compose.Options{Files: []string{"b.yml"}}); err == nil || !strings.Contains(err.Error(), "secrets.token: is empty, which Swarm refuses; set the variable TOKEN") {
		t.Errorf("got %v, want the secret and its variable named", err)
	}
}

func TestAnUnsetVariableInAConstraintIsNamed(t *testing.T) {
	_, err := loadWeb(t, `deploy: {placement: {constraints: ["node.labels.tier == ${TIER}"]}}`)
	if err == nil || !strings.Contains(err.Error(), "empty, because not set: TIER") {
		t.Errorf("got %v", err)
	}
}

func TestAFileThatDockerAcceptsNeverGetsDotEnv(t *testing.T) {
	inFolder(t, map[string]string{"web.env": "TZ=UTC\n", ".env": "A=dev\nB=dev\n"})
	stack, err := loadWeb(t, `env_file: web.env, environment: ["TZ=${Z:-UTC}", "KEY=${A:-prod}"]`)
	if err != nil {
		t.Fatal(err)
	}
	if got := envOf(stack); !slices.Equal(got, []string{"KEY=prod", "TZ=UTC"}) {
		t.Errorf("the environment is %q", got)
	}
	if _, err := loadWeb(t, `environment: {KEY: "${B:?on-call}"}`); err == nil {
		t.Error("a required variable was taken from .env")
	}
}

func TestAValueOfSeveralLinesLeavesTheOthersAsWritten(t *testing.T) {
	inFolder(t, map[string]string{"web.env": "A=x$y\nKEY=\"--BEGIN KEY--\nab==\n--END KEY--\"\nP='one\nQ=two'\n"})
	stack, err := loadWeb(t, "env_file: web.env")
	if err != nil {
		t.Fatal(err)
	}
	if got := envOf(stack); !slices.Equal(got, []string{"A=x$y", "KEY=--BEGIN KEY--\nab==\n--END KEY--", "P='one", "Q=two'"}) {
		t.Errorf("the environment is %q", got)
	}
}

func TestAnOverrideWhoseEnvFileLosesIsWarnedOf(t *testing.T) {
	inFolder(t, map[string]string{
		"a.yml": "services: {web: {image: x, environment: {KEY: own}}}", "b.yml": "services: {web: {env_file: b.env, pull_policy: always}}", "b.env": "KEY=file",
	})
	if told := fmt.Sprint(mustLoad(t, compose.Options{Files: []string{"a.yml", "b.yml"}}).Warnings); !strings.Contains(told, "environment KEY outranks") {
		t.Errorf("the warnings are %s", told)
	}
}

func TestAStackKeepsItsName(t *testing.T) {
	stack := mustLoad(t, compose.Options{Files: []string{"-"}, Environ: []string{"A=prod"}, Stdin: strings.NewReader("name: $A-shop\nservices: {web: {image: x}}")})
	if stack.Name != "prod" || !strings.Contains(fmt.Sprint(stack.Warnings), "write ${NAME}") {
		t.Errorf("it is named %s, with the warnings %q", stack.Name, stack.Warnings)
	}
}
