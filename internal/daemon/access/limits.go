package access

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ssmd/ssmd/internal/lazy"
	"github.com/ssmd/ssmd/internal/node"
	"github.com/ssmd/ssmd/internal/spelling"
)

var (
	// CommandMethods are those that a rule's commands limit, and PathMethods those that its paths do.
	CommandMethods = []string{"Exec", "Run"}
	PathMethods    = []string{"Get", "Put", "Stat"}

	plainWord = lazy.Regexp(`^[\w./][\w./+-]*$`)
	parent    = lazy.Regexp(`\.\.([/\\]|$)`)
)

// Command is what a rule's commands judge.
type Command struct {
	Argv []string
	// Extra names whatever else the request has, such as "a terminal". No list of commands allows any.
	Extra string
}

// CommandOf takes a line that is one plain word for an argv.
func CommandOf(line string, argv []string, extra string) *Command {
	switch {
	case extra != "" || line == "":
		return &Command{Argv: argv, Extra: extra}
	case plainWord().MatchString(line):
		return &Command{Argv: []string{line}}
	}
	return &Command{Extra: "a shell line (give the words separately, without quotes)"}
}

func (r Rule) isLimited() bool { return len(r.Commands)+len(r.Paths) > 0 }

// OutgrowsLimits is true of a method that would undo a rule's commands or paths.
func (r Rule) OutgrowsLimits(method string) bool {
	return r.isLimited() && (method == "Terminal" ||
		slices.Contains(CommandMethods, method) && len(r.Commands) == 0 ||
		slices.Contains(PathMethods, method) && len(r.Paths) == 0)
}

func (r Rule) objectToCommand(command *Command) (problem string) {
	switch {
	case command == nil || len(r.Commands) == 0:
		return ""
	case command.Extra != "":
		return "run a command with " + command.Extra
	}
	for _, patterns := range r.Commands {
		if slices.EqualFunc(patterns, command.Argv, matchesArgument) {
			return ""
		}
	}
	return fmt.Sprintf("run %.200q", spell(command.Argv))
}

func spell(argv []string) string {
	words := make([]string, len(argv))
	for i, word := range argv {
		words[i] = node.QuoteIfNeeded(word)
	}
	return strings.Join(words, " ")
}

// matchesArgument lets no * make an option, or step out of a directory.
func matchesArgument(pattern, argument string) bool {
	makesOption := strings.HasPrefix(argument, "-") && !strings.HasPrefix(pattern, "-")
	stepsOut := len(parent().FindAllString(argument, -1)) > len(parent().FindAllString(pattern, -1))
	return spelling.Matches(pattern, argument) && !makesOption && !stepsOut
}

// Limits are what all the rules that allow a request ask of it, beyond what Check can see.
type Limits struct {
	// Apply is false if some rule has neither commands nor paths.
	Apply bool
	Paths []string
}

// Limits apply, with no path, to a request that no rule allows any more.
func (c *Caller) Limits(request Request) (limits Limits) {
	if c.Owner || len(c.grant.Allow) > 0 && !slices.ContainsFunc(c.grant.Allow, Rule.isLimited) {
		return Limits{}
	}
	for _, rule := range c.grant.Allow {
		if problem, _ := rule.object(request); problem != "" {
			continue
		}
		if !rule.isLimited() {
			return Limits{}
		}
		limits.Paths = append(limits.Paths, rule.Paths...)
	}
	limits.Apply = true
	return limits
}

// Cover reports whether they allow every path that the earlier ones did.
func (l Limits) Cover(earlier Limits) bool {
	isLost := func(path string) bool { return !slices.Contains(l.Paths, path) }
	return !l.Apply || earlier.Apply && !slices.ContainsFunc(earlier.Paths, isLost)
}
