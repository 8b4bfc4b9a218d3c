// Package compose reads stack files as "docker stack deploy" does, through
// Docker's own loader and converter, and needs no engine to do so. A file that
// only Compose accepts goes through Compose's loader first.
package compose

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/docker/cli/cli/compose/template"
	"github.com/docker/cli/cli/compose/types"
	"github.com/moby/moby/api/types/swarm"
	"github.com/moby/moby/client"
	"go.yaml.in/yaml/v3"

	"github.com/swarmplace/swarmplace/internal/servicespec"
	"github.com/swarmplace/swarmplace/internal/textfile"
	"github.com/swarmplace/swarmplace/placement"
)

// Options say what to load.
type Options struct {
	// Files are merged in order, and "-" is Stdin. Relative paths inside any
	// of them start from the folder of the first.
	Files []string
	// Name is the stack's name. It defaults to the files' top-level name, else
	// the first file's base name, else (for a name such as stack.yml) its folder's.
	Name  string
	Stdin io.Reader
	// Environ holds the variables to substitute, in the form of [os.Environ].
	// A bare name in an env_file is looked up here, and then in the process's own environment.
	Environ []string
	// EnvFiles hold more variables, which Environ outranks. Without any, a .env
	// beside the first file is read, but only for files that Docker would refuse.
	EnvFiles []string
	// Profiles selects Compose's optional services. The default is COMPOSE_PROFILES.
	Profiles []string
}

// Stack is everything that deploying the files would create. The same files and
// variables always give the same Stack, and its lists are in name order.
type Stack struct {
	Name string
	// Services refer to secrets and configs by name, with empty IDs that must be
	// filled in before use. Likewise a CredentialSpec's Config holds the config's
	// name, where the engine wants its ID. Networks go by name too.
	Services []swarm.ServiceSpec
	// Networks are the networks to create, by name.
	Networks map[string]client.NetworkCreateOptions
	// ExternalNetworks must exist already. Docker's own, such as host, may be among them.
	ExternalNetworks []string
	// Secrets and Configs are those to create; external ones are not listed.
	Secrets []swarm.SecretSpec
	Configs []swarm.ConfigSpec
	// DependsOn lists, by service, those that it starts after. Swarm ignores it.
	DependsOn map[string][]Dependency
	// Warnings name what the files ask for that will have no effect.
	Warnings []string

	project *project
	config  *types.Config
	// misread holds the services that another reading of the files gives otherwise.
	misread []swarm.ServiceSpec
}

// Load reads the files, and refuses whatever it can tell that Swarm would. Its
// errors name the file and the place, and never a variable's value or a secret.
//
// Docker's loader writes its warnings to the standard logrus logger, so Load
// diverts that logger into [Stack.Warnings] while the loader runs.
func Load(options Options) (*Stack, error) {
	files, err := readProject(options)
	if err != nil {
		return nil, err
	}
	var asStack error
	if !files.needsCompose() {
		stack, isLoaded, err := build(files, (*project).load)
		// Once Docker's loader has taken the files, Docker would deploy them as they are.
		if isLoaded || files.dockerAccepts() {
			return stack, err
		}
		asStack, files.warnings, files.unset = err, files.readWarnings, nil
	}
	stack, isLoaded, err := build(files, (*project).loadAsCompose)
	if !isLoaded && !files.looksLikeCompose() {
		if asStack == nil {
			files.interpolated, files.isCompose = false, false
			_, asStack = files.load()
		}
		err = cmp.Or(asStack, err)
	}
	return stack, err
}

// build also reports whether load itself succeeded.
func build(p *project, load func(*project) (*types.Config, error)) (stack *Stack, isLoaded bool, err error) {
	stack = &Stack{project: p}
	if stack.config, err = load(p); err != nil {
		return nil, false, err
	}
	if stack.Name, err = p.stackName(p.options.Name); err != nil {
		return nil, true, err
	}
	for _, step := range []func() error{stack.convertServices, stack.checkServices, stack.convertNetworks, stack.convertSecretsAndConfigs, stack.convertInline, stack.convertDependencies} {
		if err := step(); err != nil {
			return nil, true, err
		}
	}
	p.warnOfUnsetVariables()
	p.warnOfDroppedSettings(stack.config)
	stack.readOtherwise(load)
	stack.Warnings = p.warnings
	return stack, true, nil
}

// Wanted returns the services to plan for, in the order of Services. It refuses
// a stack in which a service has no image.
func (s *Stack) Wanted() ([]placement.Service, error) {
	drivers := make(map[string]string, len(s.Networks))
	for name, network := range s.Networks {
		drivers[name] = network.Driver
	}
	wanted := make([]placement.Service, 0, len(s.Services))
	for _, spec := range s.Services {
		service, err := servicespec.Model(spec, drivers)
		if err != nil {
			return nil, fmt.Errorf("service %s: %w", spec.Name, err)
		}
		if service.Image == "" {
			return nil, s.missingImage(spec)
		}
		wanted = append(wanted, service)
	}
	return wanted, nil
}

func (s *Stack) missingImage(spec swarm.ServiceSpec) error {
	const cause = "has no image, and Swarm does not build one; push the image to a registry and name it under image"
	if s.project == nil {
		return fmt.Errorf("service %s %s", spec.Name, cause)
	}
	return s.project.fault(s.pathOf(spec), cause)
}

func (s *Stack) pathOf(spec swarm.ServiceSpec) path {
	return path{"services", s.namespace().Descope(spec.Name)}
}

// YAML returns the merged files with their variables filled in, as
// "docker stack config" prints them.
func (s *Stack) YAML() ([]byte, error) {
	if s.config == nil {
		return nil, errors.New("the stack was not loaded from files")
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(s.config), encoder.Close()); err != nil {
		return nil, fmt.Errorf("print stack %s: %w", s.Name, err)
	}
	return out.Bytes(), nil
}

// Swarm's rules for the names of services and networks, and of secrets and configs.
const (
	maxServiceName = 63
	maxSecretName  = 64
	nameRule       = "use letters, digits, - and _, with a letter or digit at each end"
	secretNameRule = "use letters, digits, -, _ and ., with a letter or digit at each end"
)

var (
	serviceName = regexp.MustCompile(`^[a-zA-Z0-9]([\w-]*[a-zA-Z0-9])?$`)
	secretName  = regexp.MustCompile(`^[a-zA-Z0-9]([\w.-]*[a-zA-Z0-9])?$`)
	notInNames  = regexp.MustCompile(`[^\w-]+`)
)

// genericFileNames say nothing about the stack, so the folder names it.
var genericFileNames = []string{"stack", "compose", "docker-compose", "docker-stack"}

func checkServiceName(name string) error {
	return checkName(name, serviceName, nameRule, maxServiceName)
}

func checkSecretName(name string) error {
	return checkName(name, secretName, secretNameRule, maxSecretName)
}

func checkName(name string, pattern *regexp.Regexp, rule string, maxLength int) error {
	switch {
	case !pattern.MatchString(name):
		return fmt.Errorf("the name %q is not one that Swarm accepts; %s", name, rule)
	case len(name) > maxLength:
		return fmt.Errorf("the name %q has %d characters, and Swarm allows %d; shorten it or the stack's name", name, len(name), maxLength)
	}
	return nil
}

// checkStackName asks whether a service with the shortest of names could be in the stack.
func checkStackName(name string) error {
	const shortestSuffix = "_x"
	switch {
	case !serviceName.MatchString(name + shortestSuffix):
		return fmt.Errorf("%q cannot name a stack; %s", name, nameRule)
	case len(name+shortestSuffix) > maxServiceName:
		return fmt.Errorf("the stack name %q is too long; Swarm allows %d characters for STACK_SERVICE", name, maxServiceName)
	}
	return nil
}

func (p *project) stackName(given string) (string, error) {
	if given != "" {
		return given, checkStackName(given)
	}
	at := path{"name"}
	declared := p.locate(at)
	if declared.steps == 0 || declared.node.ShortTag() == "!!null" {
		return p.nameFromPath()
	}
	if declared.node.Kind != yaml.ScalarNode {
		return "", p.fault(at, "must be a string")
	}
	name, err := p.fill(declared.node.Value, p.environment)
	// Under another name it would be another stack, with empty volumes.
	if dockers, refusal := template.Substitute(declared.node.Value, p.environment.lookup); refusal == nil && dockers != name && checkStackName(dockers) == nil {
		p.warnAt(at, "Docker's reading of the variables here names the stack, and drops what follows a hyphen; for Compose's, write ${NAME}, which makes it another stack")
		name, err = dockers, nil
	}
	if err == nil {
		err = checkStackName(name)
	}
	if err != nil {
		return "", p.fault(at, err.Error())
	}
	return name, nil
}

func (p *project) nameFromPath() (string, error) {
	first := p.files[0].path
	if first == textfile.Stdin {
		return "", errors.New("a stack read from standard input needs a name; give one as an argument, or as a top-level name in the file")
	}
	found := strings.TrimSuffix(filepath.Base(first), filepath.Ext(first))
	if slices.Contains(genericFileNames, strings.ToLower(found)) {
		found = filepath.Base(p.workingDir)
	}
	name := strings.TrimLeft(notInNames.ReplaceAllString(found, "-"), "-_")
	if checkStackName(name) != nil {
		return "", fmt.Errorf("%s: %q cannot name a stack; give a name as an argument, or as a top-level name in the file", first, found)
	}
	if name != found {
		p.warn(fmt.Sprintf("the stack is named %s, since Swarm does not accept %q; give a name to choose another", name, found))
	}
	return name, nil
}
