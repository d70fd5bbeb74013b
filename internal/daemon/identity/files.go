package identity

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/config"

	"github.com/ssmd/ssmd/internal/textfile"
)

// awsFiles are the config and the credentials file, as they were at one moment.
// The SDK reads them otherwise than the AWS CLI, so it is given a translation.
type awsFiles struct {
	settings, keys string
}

func settingsPath() string {
	return cmp.Or(os.Getenv("AWS_CONFIG_FILE"), config.DefaultSharedConfigFilename())
}

func keysPath() string {
	return cmp.Or(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), config.DefaultSharedCredentialsFilename())
}

// readFiles takes a file that cannot be read for an empty one, as AWS's tools do.
func readFiles() awsFiles {
	settings, _ := textfile.Read(settingsPath())
	keys, _ := textfile.Read(keysPath())
	return awsFiles{settings, keys}
}

// hash covers the contents, as a rewrite can keep both size and time.
func (f awsFiles) hash() [sha256.Size]byte {
	return sha256.Sum256([]byte(f.settings + "\x00" + f.keys))
}

// To the SDK these start a comment or end a header, even within a profile's name.
var (
	hideComments = strings.NewReplacer("#", "\uE000", ";", "\uE001", "]", "\uE002")
	showComments = strings.NewReplacer("\uE000", "#", "\uE001", ";", "\uE002", "]")
)

var syntax = sync.OnceValues(func() (header, setting *regexp.Regexp) {
	return regexp.MustCompile(`^\s*\[(.+?)\]\s*(?:$|[^\]]*$|[#;])`), regexp.MustCompile(`(?is)^(\s*)(credential_process|source_profile)\s*[=:]\s*(.*?)\s*$`)
})

// translation is the two files for the SDK.
type translation struct {
	settings, keys string
	processes      map[string]process // by the command that the SDK is given
}

func (f awsFiles) translate(dir string) translation {
	t := translation{processes: map[string]process{}}
	settings := t.sections(f.settings, sectionName, dir)
	keys := t.sections(f.keys, hideComments.Replace, dir)
	preferProcesses(settings)
	t.settings, t.keys = render(settings), render(keys)
	return t
}

// sectionName removes the quotes from the header of a section of the config file.
func sectionName(header string) string {
	words, _ := splitWords(header)
	switch {
	case len(words) != 2:
		return header
	case words[0] == "profile" && words[1] == "default":
		return "default"
	case words[0] == "profile":
		return "profile " + hideComments.Replace(words[1])
	default:
		return words[0] + " " + words[1]
	}
}

type section struct {
	name, spelling string
	lines          []string
}

func (t *translation) sections(text string, rename func(string) string, dir string) []section {
	header, setting := syntax()
	sections := []section{{}}
	for _, line := range joinProcessLines(text) {
		if match := header.FindStringSubmatch(line); match != nil {
			name := rename(match[1])
			// Of two spellings of one name, the CLI keeps only the later.
			sections = slices.DeleteFunc(sections, func(s section) bool { return s.name == name && s.spelling != match[1] })
			sections = append(sections, section{name: name, spelling: match[1]})
			continue
		}
		if match := setting.FindStringSubmatch(line); match != nil && match[3] != "" {
			line = match[1] + match[2] + " = " + t.rewriteValue(match[2], match[3], dir)
		}
		current := &sections[len(sections)-1]
		current.lines = append(current.lines, line)
	}
	return inheritDefaults(sections)
}

// inheritDefaults gives every section the settings of [DEFAULT], as Python's INI reader does.
func inheritDefaults(sections []section) []section {
	var defaults []string
	for _, s := range sections {
		if s.spelling == "DEFAULT" {
			defaults = append(defaults, s.lines...)
		}
	}
	sections = slices.DeleteFunc(sections, func(s section) bool { return s.spelling == "DEFAULT" })
	for i := range sections[1:] {
		sections[i+1].lines = slices.Concat(defaults, sections[i+1].lines)
	}
	return sections
}

// preferProcesses drops the config file's keys beside a credential_process, which the CLI ranks above them.
func preferProcesses(sections []section) {
	setsProcess := func(line string) bool { return keyOf(line) == "credential_process" }
	setsKeys := func(line string) bool {
		return slices.Contains([]string{"aws_access_key_id", "aws_secret_access_key", "aws_session_token"}, keyOf(line))
	}
	for i, s := range sections {
		if slices.ContainsFunc(s.lines, setsProcess) {
			sections[i].lines = slices.DeleteFunc(s.lines, setsKeys)
		}
	}
}

func keyOf(line string) string {
	key, _, _ := strings.Cut(strings.ReplaceAll(line, ":", "="), "=")
	return strings.ToLower(strings.TrimSpace(key))
}

func indent(line string) int { return len(line) - len(strings.TrimLeft(line, " \t")) }

func render(sections []section) string {
	var text strings.Builder
	for _, s := range sections {
		if s.name != "" {
			text.WriteString("[" + s.name + "]\n")
		}
		for _, line := range s.lines {
			text.WriteString(line + "\n")
		}
	}
	return text.String()
}

func (t *translation) rewriteValue(key, value, dir string) string {
	if strings.EqualFold(key, "source_profile") {
		name, _, _ := strings.Cut(strings.ReplaceAll(value, " ;", " #"), " #")
		return hideComments.Replace(name)
	}
	p := newProcess(value, dir)
	t.processes[p.shellLine()] = p
	return p.shellLine()
}

// joinProcessLines splits text into lines, but keeps a credential_process with
// the lines that continue it, which are those indented further.
func joinProcessLines(text string) (lines []string) {
	inProcess := false
	for line := range strings.SplitSeq(text, "\n") {
		switch trimmed := strings.TrimSpace(line); {
		case trimmed == "" || trimmed[0] == '#' || trimmed[0] == ';':
		case inProcess && indent(line) > indent(lines[len(lines)-1]):
			lines[len(lines)-1] += "\n" + trimmed
		default:
			lines = append(lines, line)
			inProcess = strings.HasPrefix(strings.ToLower(trimmed), "credential_process")
		}
	}
	return lines
}

// asFile gives text a path that can be read once. It holds secrets, so it goes on no disk.
func asFile(text string) (paths []string, closeFile func(), err error) {
	if text == "" {
		return []string{}, func() {}, nil
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	path := fmt.Sprint("/dev/fd/", reader.Fd())
	if _, err := os.Stat(path); err != nil { // which the SDK would pass over in silence
		_, _ = reader.Close(), writer.Close()
		return nil, nil, err
	}
	go func() {
		defer writer.Close()
		_, _ = io.WriteString(writer, text) // it fails only if the SDK has no use for the file
	}()
	return []string{path}, func() { _ = reader.Close() }, nil
}
