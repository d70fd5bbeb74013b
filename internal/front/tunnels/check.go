package tunnels

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/ssmd/ssmd/client"
	"github.com/ssmd/ssmd/internal/front/forward"
	"github.com/ssmd/ssmd/internal/lazy"
	"github.com/ssmd/ssmd/internal/yamlfile"
)

var (
	nameForm = lazy.Regexp(`^[\pL\pN_][\pL\pN_.-]*$`)
	// Any other name under amazonaws.com could be somebody's bucket.
	regionForm = lazy.Regexp(`^[a-z]+(-[a-z]+)+-\d+$`)
	// Another document, or another parameter, could run a command.
	portDocument  = lazy.Regexp(`^AWS-Start(PortForwardingSession|PortForwardingSessionToRemoteHost|SSHSession)$`)
	awsDocument   = lazy.Regexp(`(?i)^(aws|amazon|ssm-)|::document/`)
	portParameter = lazy.Regexp(`(?i)^\w*(host|port)\w*=[\w.:-]+$`)
)

const ifTrusted = "if you trust it, name it with --file"

type checker struct {
	*yamlfile.Decoder
	folder string
	// isFound marks a file that may be a stranger's.
	isFound bool
}

// check also parses the specs.
func (c checker) check(s *Saved) {
	report := func(isWrong bool, key, format string, args ...any) {
		if isWrong {
			c.Report(strings.TrimSuffix(s.Name+"."+key, "."), format, args...)
		}
	}
	has := func(key string) bool { return c.Line(s.Name+"."+key) > 0 }
	for key, value := range map[string]*string{"profile": &s.Profile, "region": &s.Region, "role-arn": &s.RoleARN} {
		report(has(key) && *value == "", key, "it is empty, which could mean another account")
	}
	for _, key := range onlyIfNamed {
		report(c.isFound && has(key), key, "only a file of your own may have this key; "+ifTrusted)
	}
	s.Via = strings.ToLower(s.Via)
	_, isRoute := routes[s.Via]
	isWide := len(s.Profiles)+len(s.Regions) > 0 || s.OrgRole != ""
	report(!nameForm().MatchString(s.Name), "", "a name has only letters, digits, and . _ -")
	report(utf8.RuneCountInString(s.Name) > 64, "", "a name has at most 64 characters")
	report((s.Target == "") == (len(s.Tags) == 0), "", "it needs either a target or a tag")
	report(len(s.Tags) > 0 && isWide, "tag", "profiles, regions and org-role need a target")
	report(!isRoute, "via", "expected port or runner")
	report(s.Parallel > 16, "parallel", "expected a number from 1 to 16")
	report(s.Parallel > 0 && s.Via == "port", "parallel", "it needs the runner's route")
	report(awsDocument().MatchString(s.Document) && !portDocument().MatchString(s.Document), "document", "it is not of type Port")
	report(s.Document != "" && s.Via == "runner", "document", "here it must be of type Port, and so needs via: port")
	for i, tag := range s.Tags {
		report(!strings.Contains(tag, "="), fmt.Sprintf("tag[%d]", i), "expected Key=Value")
	}
	for _, region := range append(slices.Clip(s.Regions), s.Region) {
		report(region != "" && !regionForm().MatchString(region), "region", "a region is written like eu-west-1")
	}
	for i, pair := range s.Parameters {
		report(!portParameter().MatchString(pair), fmt.Sprintf("parameters[%d]", i), "expected NAME=VALUE, for a host or a port")
	}
	report(len(s.Local)+len(s.Dynamic)+len(s.Remote) == 0, "", "it needs local or dynamic, as in local: 5432:db.internal:5432")
	if c.parse(s, 'L', "local", s.Local) && c.parse(s, 'D', "dynamic", s.Dynamic) && c.parse(s, 'R', "remote", s.Remote) {
		err := forward.CheckRoutes(s.configure(&client.Dialer{}), s.Specs)
		report(err != nil, "", "%v", err)
	}
}

func (c checker) parse(s *Saved, letter rune, key string, texts []string) (ok bool) {
	for i, text := range texts {
		at := fmt.Sprintf("%s.%s[%d]", s.Name, key, i)
		spec, err := forward.ParseSpec(letter, text)
		switch {
		case err != nil:
			c.Report(at, "%v", err)
			return false
		case c.isFound && !spec.Remote && (!spec.IsLoopbackPort() || spec.NeedsRunner()):
			c.Report(at, "only a file of your own may go beyond loopback's ports, or name a socket; "+ifTrusted)
		}
		here := &spec.Listen
		if spec.Remote {
			here = &spec.Connect
		}
		if strings.Contains(*here, "/") && !filepath.IsAbs(*here) {
			*here = filepath.Join(c.folder, *here)
		}
		s.Specs = append(s.Specs, spec)
	}
	return true
}
