package compose

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	composeloader "github.com/compose-spec/compose-go/v2/loader"
	composetemplate "github.com/compose-spec/compose-go/v2/template"
	composetypes "github.com/compose-spec/compose-go/v2/types"
	"github.com/docker/cli/cli/compose/loader"
	"github.com/docker/cli/cli/compose/types"
	"go.yaml.in/yaml/v3"

	"github.com/swarmplace/swarmplace/internal/textfile"
)

// needsCompose reports whether Docker would refuse the files for their name, or misread their tags.
func (p *project) needsCompose() bool {
	return slices.ContainsFunc(p.files, func(f *file) bool { return childOf(f.root, "name") != nil || hasComposeTag(f.root) })
}

func hasComposeTag(node *yaml.Node) bool {
	return node.Tag == "!reset" || node.Tag == "!override" || slices.ContainsFunc(node.Content, hasComposeTag)
}

func isMapping(node *yaml.Node) bool { return resolve(node).Kind == yaml.MappingNode }

// looksLikeCompose reports whether the files have a key that is sure to stop
// Docker's loader, whose complaint would then hide the real fault.
func (p *project) looksLikeCompose() bool {
	return slices.ContainsFunc(p.files, func(f *file) bool {
		if version := childOf(f.root, "version"); version != nil && strings.HasPrefix(version.Value, "2") {
			return true
		}
		return hasComposeTag(f.root) || childOf(f.root, "include") != nil || slices.ContainsFunc(valuesOf(childOf(f.root, "services")), func(service *yaml.Node) bool {
			dependsOn, envFiles := childOf(service, "depends_on"), childOf(service, "env_file")
			return dependsOn != nil && isMapping(dependsOn) || envFiles != nil && slices.ContainsFunc(resolve(envFiles).Content, isMapping) ||
				slices.ContainsFunc([]string{"extends", "profiles", "cpus", "mem_limit", "gpus", "pull_policy", "platform", "label_file"}, func(key string) bool { return childOf(service, key) != nil })
		})
	})
}

// loadAsCompose reads the files with Compose's loader, rewrites the result as a
// stack file, and gives that to Docker's. So the services are those that Docker
// would make of the same settings.
func (p *project) loadAsCompose() (*types.Config, error) {
	p.isCompose = true
	if err := p.useDotEnv(); err != nil {
		return nil, err
	}
	name, err := p.stackName(p.options.Name)
	if err != nil {
		return nil, err
	}
	known := maps.Clone(p.environment)
	known["COMPOSE_PROJECT_NAME"] = composeloader.NormalizeProjectName(name)
	if err := p.checkLimits(known); err != nil {
		return nil, err
	}
	model, err := p.runComposeLoader(name)
	if err == nil {
		err = p.readLabelFiles(model)
	}
	if err != nil {
		return nil, p.composeFault(err)
	}
	for _, service := range slices.Sorted(maps.Keys(model.DisabledServices)) {
		profiles := strings.Join(model.DisabledServices[service].Profiles, " or ")
		p.warnAbout(path{"services", service}, "left out; pass --profile "+profiles+" to deploy it")
	}
	p.takeInlineContent(model, name)
	text, err := model.MarshalYAML()
	if err != nil {
		return nil, p.composeFault(err)
	}
	content, err := loader.ParseYAML(text)
	if err != nil {
		return nil, p.composeFault(err)
	}
	p.translate(content)
	p.interpolated = true
	config, _, err := p.runLoader(content)
	if err != nil {
		return nil, p.composeFault(err)
	}
	return config, nil
}

func (p *project) runComposeLoader(name string) (model *composetypes.Project, err error) {
	details := composetypes.ConfigDetails{WorkingDir: p.workingDir, Environment: composetypes.Mapping(maps.Clone(p.environment))}
	for _, f := range p.files {
		absolute, err := filepath.Abs(f.path)
		if err != nil {
			return nil, err
		}
		details.ConfigFiles = append(details.ConfigFiles, composetypes.ConfigFile{Filename: absolute, Content: f.text})
	}
	profiles := p.options.Profiles
	if len(profiles) == 0 {
		profiles = strings.FieldsFunc(p.environment["COMPOSE_PROFILES"], func(r rune) bool { return r == ',' || r == ' ' })
	}
	logged := divertLog(func() {
		defer recoverAsError(&err)
		model, err = composeloader.LoadWithContext(context.Background(), details, composeloader.WithProfiles(profiles),
			func(o *composeloader.Options) {
				o.SetProjectName(composeloader.NormalizeProjectName(name), true)
				// Docker's converter gives the names and the default network, and checks the references.
				o.SkipNormalization, o.SkipConsistencyCheck = true, true
				// The loader would read these files without a limit.
				o.SkipResolveEnvironment, o.SkipResolveLabels = true, true
				o.Interpolate.Substitute = func(text string, lookup composetemplate.Mapping) (string, error) { return p.substitute(text, lookup) }
			})
	})
	for _, message := range slices.Sorted(slices.Values(logged)) {
		if !strings.Contains(message, "obsolete") && !namesAnUnsetVariable(message) {
			p.warn(message)
		}
	}
	return model, err
}

// readLabelFiles adds to each service's labels those of its files.
func (p *project) readLabelFiles(model *composetypes.Project) error {
	for _, name := range model.ServiceNames() {
		service, labels := model.Services[name], variables{}
		for _, path := range service.LabelFiles {
			parsed, err := p.readDotEnv(path, labels)
			if err != nil {
				return err
			}
			maps.Copy(labels, parsed)
		}
		maps.Copy(labels, service.Labels)
		service.Labels = composetypes.Labels(labels)
		model.Services[name] = service
	}
	return nil
}

var (
	badInterpolation = regexp.MustCompile(`(?s)invalid interpolation format for (\S+?)\.?\n.*`)
	badEnvFile       = regexp.MustCompile(`(?s)(failed to read \S+(?: line \d+)?): .*`)
)

// composeFault words an error without the values that the loader quotes.
func (p *project) composeFault(err error) error {
	message := badInterpolation.ReplaceAllString(err.Error(), "$1 has a $$ that starts no variable; write $${NAME} for a variable, and $$$$ for a dollar sign")
	message = badEnvFile.ReplaceAllString(message, "$1: not a valid env file")
	var roots []*yaml.Node
	for _, f := range p.files {
		if absolute, err := filepath.Abs(f.path); err == nil {
			message = strings.Replace(message, "validating "+absolute, "in "+textfile.Name(f.path), 1)
		}
		roots = append(roots, f.root)
	}
	return fmt.Errorf("%s: as a Compose file: %s", textfile.Name(p.files[0].path), p.redact(strings.Join(strings.Fields(message), " "), roots...))
}

// inline is a secret or a config whose content is in the file or in a variable.
type inline struct {
	isSecret bool
	key      string
	name     string
	// variable is empty if the content is in the file.
	variable string
	data     []byte
	labels   map[string]string
	// templateDriver is empty if the content is no template.
	templateDriver string
}

// takeInlineContent sets aside what Docker's converter could only read from a file, and shows that as external.
func (p *project) takeInlineContent(model *composetypes.Project, stack string) {
	take := func(isSecret bool, key string, object composetypes.FileObjectConfig) composetypes.FileObjectConfig {
		if object.Content == "" && object.Environment == "" {
			return object
		}
		object.Name = cmp.Or(object.Name, stack+"_"+key)
		object.Content = cmp.Or(object.Content, p.environment[object.Environment])
		p.inline = append(p.inline, inline{isSecret, key, object.Name, object.Environment, []byte(object.Content), object.Labels, object.TemplateDriver})
		return composetypes.FileObjectConfig{Name: object.Name, External: true}
	}
	for _, key := range slices.Sorted(maps.Keys(model.Secrets)) {
		model.Secrets[key] = composetypes.SecretConfig(take(true, key, composetypes.FileObjectConfig(model.Secrets[key])))
	}
	for _, key := range slices.Sorted(maps.Keys(model.Configs)) {
		model.Configs[key] = composetypes.ConfigObjConfig(take(false, key, composetypes.FileObjectConfig(model.Configs[key])))
	}
}

// warnAbout is warnAt for a place that may be in an included or extended file.
func (p *project) warnAbout(at path, message string) {
	if p.locate(at).steps == len(at) {
		p.warnAt(at, message)
	} else {
		p.warn(fmt.Sprintf("%s: %s: %s", textfile.Name(p.files[0].path), strings.Join(at, "."), message))
	}
}
