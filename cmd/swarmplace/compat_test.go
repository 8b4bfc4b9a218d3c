package main

import (
	"fmt"
	"io"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/swarmplace/swarmplace/cmd/swarmplace/internal/render"
	"github.com/swarmplace/swarmplace/internal/testkit/compat"
)

// newCommands returns a fresh program and all its commands, each with the flags that it inherits.
func newCommands() (*app, []*cobra.Command) {
	a := &app{out: render.NewOutput(io.Discard), err: render.NewOutput(io.Discard)}
	root := a.rootCommand()
	root.InitDefaultVersionFlag()
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	commands := []*cobra.Command{root}
	for i := 0; i < len(commands); i++ {
		commands[i].InitDefaultHelpFlag()
		commands = append(commands, commands[i].Commands()...)
	}
	return a, commands
}

func TestCompatCommands(t *testing.T) {
	lines := []string{fmt.Sprintf("exit codes: ok %d, failed %d, bad input %d, no fit %d", exitOK, exitFailed, exitBadInput, exitNoFit)}
	_, commands := newCommands()
	for _, command := range commands {
		add := func(kind string, words ...string) {
			for _, word := range words {
				lines = append(lines, command.CommandPath()+": "+kind+" "+word)
			}
		}
		add("name", command.Name())
		add("alias", command.Aliases...)
		add("argument", command.ValidArgs...)
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			add("--"+flag.Name, fmt.Sprintf("%s, default %q", flag.Value.Type(), flag.DefValue))
			if flag.Shorthand != "" {
				add("--"+flag.Name, "is also -"+flag.Shorthand)
			}
			if choice, isChoice := flag.Value.(interface{ words() []string }); isChoice {
				add("--"+flag.Name+" takes", choice.words()...)
			}
		})
	}
	compat.Check(t, "commands", lines)
}

// A release's config.yml gives every key a value other than its default.
func TestCompatConfigFile(t *testing.T) {
	for _, release := range compat.Releases {
		var lines []string
		a, commands := newCommands()
		a.configPath = release.Path(t, "config.yml")
		for _, command := range commands {
			before := map[string]string{}
			command.LocalFlags().VisitAll(func(flag *pflag.Flag) { before[flag.Name] = flag.Value.String() })
			if err := a.applySettings(command); err != nil {
				t.Fatalf("%s: %v", command.CommandPath(), err)
			}
			command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
				if value := flag.Value.String(); value != before[flag.Name] {
					lines = append(lines, fmt.Sprintf("%s: --%s = %s", command.CommandPath(), flag.Name, value))
				}
			})
		}
		// This flag does not print its value.
		lines = append(lines, compat.Values(t, "swarmplace agent --capacity", a.agent.config.Capacity)...)
		release.Check(t, "config", lines)
	}
}
