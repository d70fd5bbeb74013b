package ssh

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"github.com/ssmd/ssmd/internal/lazy"
	"github.com/ssmd/ssmd/internal/node"
	"github.com/ssmd/ssmd/internal/nodeid"
	"github.com/ssmd/ssmd/internal/system"
)

// nodePatterns are the hosts that are ssmd's, unless they end in a profile's suffix.
var nodePatterns = []string{"i-*", "mi-*", "*" + nodeid.NameSuffix, "ecs:*", "name:*", "host:*"}

const notOfAProfile = "!*.ssmd-*"

// Block is the part of ssh's config for one AWS profile, or for none.
type Block struct {
	Profile string
	// options are lines for ssh.
	options []string
}

// NewBlock takes a command that lacks only its TARGET.
func NewBlock(profile string, proxy []string, keyPath string) (Block, error) {
	var words []string
	for _, word := range proxy {
		quoted, err := quoteForProxy(word)
		if err != nil {
			return Block{}, err
		}
		words = append(words, escapeTokens(quoted))
	}
	hosts := " --typed '%n' -- '%h'"
	if system.IsWindows {
		hosts, keyPath = ` --typed "%n" -- "%h"`, filepath.ToSlash(keyPath)
	}
	if strings.ContainsAny(keyPath, `"\`) || strings.Contains(keyPath, "${") {
		return Block{}, fmt.Errorf("ssh cannot read the path %q; give --host-key another", keyPath)
	}
	// Few configs set the global file, and ssh reads it beside the user's. Fabric gives up without a key, and any will do.
	return Block{Profile: profile, options: []string{
		"ProxyCommand " + strings.Join(words, " ") + hosts,
		`GlobalKnownHostsFile "` + knownHostsPath(keyPath) + `"`,
		`IdentityFile "` + escapeTokens(keyPath) + `"`,
	}}, nil
}

// quoteForProxy must suit two on Windows: its own OpenSSH, which uses no shell, and Git's, which uses sh.
func quoteForProxy(word string) (string, error) {
	switch {
	case strings.ContainsFunc(word, unicode.IsControl):
		return "", fmt.Errorf("%q cannot stand in ssh's config, as it has a control character", word)
	case !system.IsWindows:
		return node.QuoteIfNeeded(word), nil
	case filepath.IsAbs(word):
		word = filepath.ToSlash(word)
	}
	if strings.ContainsAny(word, "\"$`\\") {
		return "", fmt.Errorf("%q cannot stand in ssh's config on Windows, as it has one of \"$`\\", word)
	}
	return `"` + word + `"`, nil
}

func escapeTokens(text string) string { return strings.ReplaceAll(text, "%", "%%") }

var notInSuffix = lazy.Regexp(`[^a-z0-9]+`)

// Suffix ends the host names that always lead to this block.
func (b Block) Suffix() string {
	if b.Profile == "" {
		return nodeid.NameSuffix
	}
	return ".ssmd-" + notInSuffix().ReplaceAllString(strings.ToLower(b.Profile), "-")
}

// stanzas returns lists of patterns. Only the first block in a config gets the hosts without a suffix of their own.
func (b Block) stanzas(isFirst bool) (all [][]string) {
	if b.Profile != "" {
		all = append(all, []string{"*" + b.Suffix()})
	}
	if isFirst {
		all = append(all, append(slices.Clone(nodePatterns), notOfAProfile))
	}
	return all
}

func stanza(heading string, lines ...string) string {
	return heading + "\n    " + strings.Join(lines, "\n    ") + "\n"
}

const userLine = "User " + SessionUser

// String is for the end of a config, where it knows the HostName of each alias above it.
// Its empty line ends a last line that has no end.
func (b Block) String() string {
	text := "\n"
	for _, patterns := range b.stanzas(true) {
		text += stanza("Host "+strings.Join(patterns, " "), append(slices.Clone(b.options), userLine)...)
		text += stanza("Match host "+strings.Join(patterns, ","), b.options[0], b.options[1], userLine)
	}
	return text
}
