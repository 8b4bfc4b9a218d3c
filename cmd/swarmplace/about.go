package main

import (
	"encoding/json"
	"os"
	"runtime"
	"runtime/debug"
	"slices"

	"github.com/docker/cli/cli/config"
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// release is set by the linker.
var release string

func version() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run: func(*cobra.Command, []string) {
			a.out.Line("swarmplace %s (%s, %s/%s)", version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		},
	}
}

func manCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "man FOLDER",
		Short:  "Write the manual pages",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			command.Root().DisableAutoGenTag = true
			return doc.GenManTree(command.Root(), &doc.GenManHeader{Section: "1", Source: "swarmplace " + version()}, args[0])
		},
	}
}

const (
	pluginName = "place"
	// pluginVariable is set by the docker command for the plug-ins that it runs.
	pluginVariable = "DOCKER_CLI_PLUGIN_ORIGINAL_CLI_COMMAND"
)

// asPlugin takes "[docker's flags] place" off the arguments, where the docker command has passed them on.
func (a *app) asPlugin(args []string) []string {
	if len(args) > 1 && args[0] == cobra.ShellCompRequestCmd && args[1] == pluginName {
		return slices.Delete(slices.Clone(args), 1, 2)
	}
	options, rest, err := dockerOptions(args)
	if os.Getenv(pluginVariable) == "" || err != nil || len(rest) == 0 || rest[0] != pluginName {
		return args
	}
	a.isPlugin, a.dockerArgs = true, args[:len(args)-len(rest)]
	config.SetDir(options.ConfigDir)
	return rest[1:]
}

func (a *app) pluginMetadataCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "docker-cli-plugin-metadata",
		Hidden: true,
		// A bad configuration must not make the plug-in vanish, when it could say what is wrong.
		PersistentPreRun: func(*cobra.Command, []string) {},
		RunE: func(command *cobra.Command, _ []string) error {
			return json.NewEncoder(a.out).Encode(map[string]string{
				"SchemaVersion": "0.1.0", "Vendor": "swarmplace", "Version": version(), "ShortDescription": command.Root().Short,
			})
		},
	}
}
