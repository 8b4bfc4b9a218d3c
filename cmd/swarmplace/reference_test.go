package main

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/swarmplace/swarmplace/cmd/swarmplace/internal/render"
)

var writesReference = flag.Bool("write-reference", false, "write the command reference, instead of checking it")

const referenceIntro = `# Commands

This page is made from the program by ` + "`make docs`" + `, and says what ` + "`--help`" + ` says.
See also the [labels](labels.md), the [settings](configuration.md), and the [exit codes and JSON](output.md).
`

func describeCommand(page io.Writer, command *cobra.Command) {
	if command.Runnable() {
		fmt.Fprintf(page, "\n## %s\n\n%s\n\n```text\n%s\n", strings.TrimPrefix(command.CommandPath(), "swarmplace "), cmp.Or(command.Long, command.Short+"."), command.UseLine())
		if command.HasAvailableLocalFlags() {
			fmt.Fprintf(page, "\n%s", command.LocalFlags().FlagUsagesWrapped(120))
		}
		fmt.Fprintln(page, "```")
	}
	for _, child := range command.Commands() {
		describeCommand(page, child)
	}
}

func TestTheCommandReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/reference/commands.md"
	root := (&app{out: render.NewOutput(io.Discard), err: render.NewOutput(io.Discard)}).rootCommand()
	var page, details strings.Builder
	page.WriteString(referenceIntro)
	for _, group := range root.Groups() {
		fmt.Fprintf(&page, "\n| %s | |\n| --- | --- |\n", strings.TrimSuffix(group.Title, ":"))
		for _, command := range root.Commands() {
			if command.GroupID == group.ID {
				fmt.Fprintf(&page, "| [`%s`](#%[1]s) | %s |\n", command.Name(), command.Short)
				if !command.Runnable() {
					fmt.Fprintf(&details, "\n## %s\n\n%s.\n", command.Name(), command.Short)
				}
				describeCommand(&details, command)
			}
		}
	}
	fmt.Fprintf(&page, "\n`version` prints the version, and `completion SHELL` prints a completion script. Every command takes these flags:\n\n```text\n%s```\n%s",
		root.PersistentFlags().FlagUsagesWrapped(120), &details)
	if *writesReference {
		if err := os.WriteFile(path, []byte(page.String()), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if kept, err := os.ReadFile(path); err != nil || string(kept) != page.String() {
		t.Errorf("%s is not current (%v); run `make docs`", path, err)
	}
}
