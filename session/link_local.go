package session

import (
	"net/netip"
	"slices"

	"github.com/ssmd/ssmd/internal/fault"
	"github.com/ssmd/ssmd/internal/lazy"
)

// A node's metadata and credential services are here. The agent's own list lacks those of ECS and EKS.
var linkLocal = []netip.Prefix{
	netip.MustParsePrefix("169.254.0.0/16"), netip.MustParsePrefix("fe80::/10"), netip.MustParsePrefix("fd00:ec2::/32"),
	netip.MustParsePrefix("::a9fe:0/112"), netip.MustParsePrefix("::ffff:0:a9fe:0/112"),
	netip.MustParsePrefix("64:ff9b::a9fe:0/112"),
}

// oddNumber is what C's resolver also takes for an address, such as 0x7f.1. It could be any.
var oddNumber = lazy.Regexp(`(?i)^((\d+|0x[0-9a-f]*)(\.|$)){1,4}$`)

func isLinkLocal(host string) bool {
	ip, err := netip.ParseAddr(host)
	if err != nil {
		return oddNumber().MatchString(host)
	}
	return slices.ContainsFunc(linkLocal, func(prefix netip.Prefix) bool { return prefix.Contains(ip.WithZone("").Unmap()) })
}

func errLinkLocal() error {
	return fault.Invalid("link-local addresses and the node's metadata services are forbidden, and so is a number in an odd form")
}
