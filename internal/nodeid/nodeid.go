// Package nodeid knows how nodes, containers and ssmd's own jobs are spelled.
package nodeid

import (
	"strings"

	"github.com/ssmd/ssmd/internal/lazy"
)

// NamePrefix marks a target that is a name and not an id.
const NamePrefix = "name:"

// NameSuffix does the same, for programs that misread a colon.
const NameSuffix = ".ssmd"

// HostPrefix marks a host name, which a node can choose for itself.
const HostPrefix = "host:"

// StatusUnlisted is that of an instance that has a tag, and that SSM leaves out of its list.
const StatusUnlisted = "Unlisted"

var (
	idShape  = lazy.Regexp(`^(?i)m?i-[0-9a-f]{8,17}$`)
	arnShape = lazy.Regexp(
		`^(?i)arn:[a-z-]+:(?:ec2:([a-z0-9-]*):\d*:instance|ssm:([a-z0-9-]*):\d*:managed-instance)/([^/]+)$`)
)

// Parse returns the id as AWS spells it, and the region if target is an ARN.
// NAME.ssmd comes back with NamePrefix, and any other target as it is.
func Parse(target string) (id, region string) {
	if name, ok := strings.CutSuffix(target, NameSuffix); ok && !hasPrefixOfName(target) {
		if !idShape().MatchString(name) {
			return NamePrefix + name, ""
		}
		target = name
	}
	if target == strings.ToLower(target) && !strings.HasPrefix(target, "arn:") { // spares most calls the patterns
		return target, ""
	}
	if match := arnShape().FindStringSubmatch(target); match != nil {
		target, region = match[3], strings.ToLower(match[1]+match[2])
	}
	if idShape().MatchString(target) {
		target = strings.ToLower(target)
	}
	return target, region
}

// IsID reports whether a word is the id of an instance or a hybrid node.
func IsID(word string) bool {
	return idShape().MatchString(word)
}

// IsName reports whether a target must be looked up.
func IsName(target string) bool {
	id, _ := Parse(target)
	return hasPrefixOfName(id)
}

func hasPrefixOfName(target string) bool {
	return strings.HasPrefix(target, NamePrefix) || strings.HasPrefix(target, HostPrefix)
}

// FitsAnyCase reports whether a target is NAME.ssmd in lower case, into which ssh turns whatever was typed.
func FitsAnyCase(target string) bool {
	return IsName(target) && !hasPrefixOfName(target) && target == strings.ToLower(target)
}

// IsHybrid reports whether an id is that of a node outside EC2, for each of whose sessions AWS charges.
func IsHybrid(id string) bool { return strings.HasPrefix(id, "mi-") }

// MayBeName reports whether a target is a name, or a bare word, which is tried as one first.
func MayBeName(target string) bool {
	id, _ := Parse(target)
	return id != "" && !Resembles(id)
}

// Resembles reports whether a word starts as AWS's ids do.
func Resembles(word string) bool {
	prefix, _, _ := strings.Cut(strings.ToLower(strings.Replace(word, ":", "-", 1)), "-")
	return len(word) > len(prefix) && (prefix == "i" || prefix == "mi" || prefix == "arn" || prefix == "ecs")
}
