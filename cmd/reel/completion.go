package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/urfave/cli/v2"
)

func completionCommand() *cli.Command {
	return &cli.Command{
		Name:      "completion",
		Usage:     "print the script that completes reel's commands and flags in a shell",
		UsageText: "source <(reel completion bash)\nsource <(reel completion zsh)\nreel completion fish | source",
		Args:      true,
		Action: withOperands(func(c *cli.Context, operands []string) (err error) {
			var script string
			switch strings.ToLower(strings.Join(operands, " ")) {
			case "bash":
				script = bashCompletion(c.App)
			case "zsh":
				script = "autoload -U +X compinit bashcompinit && { (( $+functions[compdef] )) || compinit; bashcompinit; }\n" + bashCompletion(c.App)
			case "fish":
				script, err = c.App.ToFishCompletion()
			default:
				err = usagef("name the shell: bash, zsh or fish")
			}
			if err == nil {
				_, err = io.WriteString(c.App.Writer, script)
			}
			return err
		}),
	}
}

// bashCompletion leaves it to the shell to offer files where it has no words.
func bashCompletion(app *cli.App) string {
	var commands []string
	flags := ""
	for _, command := range app.VisibleCommands() {
		var names []string
		for _, flag := range command.VisibleFlags() {
			names = append(names, "--"+flag.Names()[0])
		}
		commands = append(commands, command.Name)
		pattern := strings.Replace(command.Name, "generate", "generate|-*", 1) // an sd-cli line has no command
		flags += fmt.Sprintf("      %s) words='%s' ;;\n", pattern, strings.Join(names, " "))
	}
	return fmt.Sprintf(`_reel() {
  local word=${COMP_WORDS[COMP_CWORD]} words=
  case ${COMP_WORDS[COMP_CWORD-1]} in
    --sampling-method) words='%s' ;;
    --scheduler) words='%s' ;;
    --backend) words='auto cuda vulkan opencl cpu' ;;
    --precision) words='auto f32 bf16 int8 fp8' ;;
    *) [[ $word == -* ]] && case ${COMP_WORDS[1]} in
%s    esac ;;
  esac
  [[ $COMP_CWORD == 1 && $word != -* ]] && words='%s'
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}
complete -o default -F _reel reel
`, strings.Join(choicesOf("sampling-method"), " "), strings.Join(choicesOf("scheduler"), " "), flags, strings.Join(commands, " "))
}
