package compose

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/docker/cli/cli/compose/loader"
	"github.com/docker/cli/cli/compose/schema"
	"github.com/docker/cli/cli/compose/template"
	"github.com/docker/cli/cli/compose/types"
	"github.com/sirupsen/logrus"
	"go.yaml.in/yaml/v3"

	"github.com/swarmplace/swarmplace/internal/textfile"
)

// load merges the files with Docker's loader.
func (p *project) load() (*types.Config, error) {
	if err := p.checkBeforeLoading(); err != nil {
		return nil, err
	}
	config, logged, err := p.runLoader(p.contents()...)
	if err != nil {
		return nil, p.diagnose(err)
	}
	slices.Sort(logged)
	for _, message := range slices.DeleteFunc(logged, namesAnUnsetVariable) {
		p.warn(message)
	}
	return config, nil
}

// checkBeforeLoading refuses files that Docker's loader must not be given, such as port ranges that it would expand.
func (p *project) checkBeforeLoading() error {
	return cmp.Or(p.checkLimits(p.environment), p.checkVersions())
}

func (p *project) contents() (contents []object) {
	for _, f := range p.files {
		contents = append(contents, f.content)
	}
	return contents
}

func (p *project) checkVersions() error {
	first := schema.Version(p.files[0].content)
	for _, f := range p.files {
		version, cause := schema.Version(f.content), ""
		switch _, isText := f.content["version"].(string); {
		case !isText && f.locate(path{"version"}).steps > 0:
			cause = "must be a string; put it in quotes, or remove it"
		case schema.Validate(map[string]any{"version": version}, version) != nil:
			cause = "stacks need a version from 3.0 to " + schema.Version(nil) + "; remove the key to get the latest"
		case version != first:
			cause = "is version " + version + ", but the first file is " + first + "; give all files the same version, or none"
		default:
			continue
		}
		return errors.New(f.locate(path{"version"}).String() + ": " + cause)
	}
	return nil
}

// errPanic stands in for a panic's own text, which may show any value in the file.
var errPanic = errors.New("this is more than Docker's loader can read; check the kinds of value here, and put quotes round keys that are not words")

func recoverAsError(err *error) {
	if recover() != nil {
		*err = errPanic
	}
}

// loggerInUse guards the standard logrus logger while it is diverted.
var loggerInUse sync.Mutex

// runLoader also returns what the loader logged.
func (p *project) runLoader(contents ...map[string]any) (config *types.Config, logged []string, err error) {
	details := types.ConfigDetails{WorkingDir: p.workingDir, Environment: p.environment}
	envFiles := map[string][]string{}
	for _, content := range contents {
		if content, err = p.inlineEnvFiles(content, envFiles); err != nil {
			return nil, nil, err
		}
		details.ConfigFiles = append(details.ConfigFiles, types.ConfigFile{Config: content})
	}
	logged = divertLog(func() {
		defer recoverAsError(&err)
		config, err = loader.Load(details, func(o *loader.Options) {
			o.SkipInterpolation = p.interpolated
			o.Interpolate.Substitute = func(text string, lookup template.Mapping) (string, error) { return p.substitute(text, lookup) }
		})
	})
	// `docker stack config` prints their names too.
	for i := 0; err == nil && !p.interpolated && i < len(config.Services); i++ {
		config.Services[i].EnvFile = envFiles[config.Services[i].Name]
	}
	return config, logged, err
}

// divertLog returns the warnings that the loaders log while run runs.
func divertLog(run func()) []string {
	loggerInUse.Lock()
	defer loggerInUse.Unlock()
	var recorder warningRecorder
	logger := logrus.StandardLogger()
	defer logger.ReplaceHooks(logger.ReplaceHooks(logrus.LevelHooks{logrus.WarnLevel: {&recorder}}))
	defer logger.SetOutput(logger.Out)
	logger.SetOutput(io.Discard)
	run()
	return recorder.recorded()
}

type warningRecorder struct {
	mu       sync.Mutex
	messages []string
}

func (*warningRecorder) Levels() []logrus.Level { return []logrus.Level{logrus.WarnLevel} }

func (r *warningRecorder) Fire(entry *logrus.Entry) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.messages = append(r.messages, entry.Message)
	return nil
}

func (r *warningRecorder) recorded() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.messages)
}

// project is the files of a stack and their surroundings, before Docker's loader sees them.
type project struct {
	files       []*file
	workingDir  string
	environment variables
	options     Options
	warnings    []string
	// dependsOn is set by Compose's loader alone, since Docker's cannot hold a condition.
	dependsOn map[string][]Dependency
	// readWarnings are those from before any loader ran.
	readWarnings []string
	// interpolated says that Compose's loader has filled the variables in already.
	interpolated bool
	inline       []inline
	// texts holds the env files that have been read, by path.
	texts map[string][]byte

	reading reading
	// isCompose says that the files are being read as a Compose project, since Docker would refuse them.
	isCompose bool
	// hasOtherReadings says that another reading may give other services.
	hasOtherReadings bool
	// unset names the variables without a default that had no value.
	unset []string
}

// file is one stack file, parsed twice: for Docker's loader, and for its line numbers.
type file struct {
	path    string
	text    []byte
	content map[string]any
	root    *yaml.Node
}

func readProject(options Options) (*project, error) {
	if len(options.Files) == 0 {
		return nil, errors.New("no stack file was given; name one, or - for standard input")
	}
	if first := slices.Index(options.Files, textfile.Stdin); first >= 0 && slices.Contains(options.Files[first+1:], textfile.Stdin) {
		return nil, errors.New("standard input can be read only once; give - for one file at most")
	}
	first, err := filepath.Abs(options.Files[0])
	if err != nil {
		return nil, fmt.Errorf("find the folder of %s: %w", options.Files[0], err)
	}
	p := &project{options: options, workingDir: filepath.Dir(first), environment: variables{}, texts: map[string][]byte{}}
	for _, entry := range options.Environ {
		if name, value, ok := strings.Cut(entry, "="); ok && name != "" {
			p.environment[name] = value
		}
	}
	for _, path := range options.Files {
		text, err := textfile.Read(path, options.Stdin)
		if err != nil {
			return nil, err
		}
		if err := p.addFile(path, text); err != nil {
			return nil, err
		}
	}
	err = p.addEnvFiles(options.EnvFiles)
	p.readWarnings = slices.Clone(p.warnings)
	return p, err
}

func (p *project) addFile(path string, text []byte) error {
	name := textfile.Name(path)
	documents, err := textfile.YAMLDocuments(name, text, maxValues)
	if err != nil {
		return err
	}
	root := documents[0]
	if root.Kind != yaml.MappingNode {
		return fmt.Errorf("%s:%d: this is not a stack file, which is a mapping with a services key", name, root.Line)
	}
	if tidy(root) {
		if text, err = yaml.Marshal(root); err != nil {
			return textfile.YAMLError(name, text, err)
		}
	}
	content, err := loader.ParseYAML(text)
	if err != nil {
		return textfile.YAMLError(name, text, err)
	}
	if len(documents) > 1 {
		p.warn(fmt.Sprintf("%s:%d: only the first YAML document is read; put the others in files of their own", name, documents[1].Line))
	}
	// Docker's schema does not know the key. The stack's name is read from root.
	delete(content, "name")
	p.files = append(p.files, &file{path: path, text: text, content: content, root: root})
	return nil
}

func (p *project) warn(warning string) {
	if !slices.Contains(p.warnings, warning) {
		p.warnings = append(p.warnings, warning)
	}
}
