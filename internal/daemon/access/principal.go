package access

import (
	"cmp"
	"errors"
	"path"
	"slices"
	"strings"

	"github.com/ssmd/ssmd/internal/lazy"
	"github.com/ssmd/ssmd/internal/spelling"
)

// identityCenter starts the roles whose sessions AWS itself names. IAM reserves the prefix.
const identityCenter = "AWSReservedSSO_"

var arnForm = lazy.Regexp(`^arn:aws[a-z-]*:(iam|sts)::(\d{12}):(root$|user/|assumed-role/|federated-user/|\*)(.*)`)

// principal is an ARN as GetCallerIdentity gives it, or a pattern of those.
type principal struct {
	arn, account, kind string
	// name is a user's or a role's. session is chosen by whoever asks for the credentials.
	name, session string
}

func parsePrincipal(arn string) (p principal, ok bool) {
	parts := arnForm().FindStringSubmatch(arn)
	if parts == nil {
		return p, false
	}
	p = principal{arn: arn, account: parts[2], kind: strings.TrimSuffix(parts[3], "/")}
	switch p.kind {
	case "user":
		p.name = path.Base(parts[4])
	case "assumed-role":
		p.name, p.session, _ = strings.Cut(parts[4], "/")
	case "federated-user":
		p.session = parts[4]
	}
	return p, true
}

func (g *Grant) trustsSessionOf(p principal) bool {
	return g.TrustSessionName || p.kind == "assumed-role" && strings.HasPrefix(p.name, identityCenter)
}

// CheckPattern returns what is wrong with an entry of AWS, or nil.
func (g *Grant) CheckPattern(pattern string) error {
	p, ok := parsePrincipal(pattern)
	isOfSTS := strings.Contains(pattern, ":sts::")
	switch {
	case strings.Contains(pattern, ":role/"):
		return errors.New("a role is written as STS shows it: arn:aws:sts::ACCOUNT:assumed-role/NAME/*")
	case !ok || p.kind != "*" && isOfSTS == (p.kind == "user" || p.kind == "root"):
		return errors.New("expected arn:aws:sts::ACCOUNT:assumed-role/ROLE/* or arn:aws:iam::ACCOUNT:user/NAME, " +
			"with the account's 12 digits")
	case p.kind == "assumed-role" && p.session == "" && !strings.HasSuffix(p.name, "*"):
		return errors.New("a role's ARN ends in its session's name; add /*")
	case p.session != "" && p.session != "*" && !g.trustsSessionOf(p):
		return errors.New("whoever assumes that role chooses the session's name; write /*, or set trust_session_name")
	}
	return nil
}

// admits lets no pattern match on a session's name that anyone could have chosen.
func (g *Grant) admits(p principal) bool {
	if p.session != "" && !g.trustsSessionOf(p) {
		p.arn = strings.TrimSuffix(p.arn, p.session) + "*"
	}
	return spelling.MatchesAny(g.AWS, p.arn)
}

// nameOf returns the caller's name, which no other principal has, and the part of it that is the person's own.
func (g *Grant) nameOf(p principal) (name, own string) {
	name = g.Name + "/"
	if slices.ContainsFunc(g.AWS, func(pattern string) bool { return !strings.Contains(pattern, "::"+p.account+":") }) {
		name += p.account + "/"
	}
	if p.session != "" && g.trustsSessionOf(p) {
		return name + p.session, p.session
	}
	own = cmp.Or(p.name, "any")
	return name + strings.TrimPrefix(p.kind, "assumed-") + "/" + own, own
}
