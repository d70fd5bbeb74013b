package access

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/ssmd/ssmd/internal/endpoint"
	"github.com/ssmd/ssmd/internal/lazy"
	"github.com/ssmd/ssmd/internal/spelling"
)

// EndpointPattern is an entry of a rule's destinations or listeners.
type EndpointPattern struct {
	path, name string
	network    netip.Prefix
	low, high  uint16
}

var (
	namePattern = lazy.Regexp(`^[a-z0-9_*][a-z0-9_.*-]*$`)
	// It would match names that anyone can register, such as 10.0.example.com.
	numericPattern = lazy.Regexp(`^[0-9][0-9.*]*$`)
)

// ParseEndpointPattern takes a path, or HOST:PORTS. HOST is a CIDR, an IP address,
// or a name. PORTS is a number, a range or *. In a path or a name, * stands for any text.
func ParseEndpointPattern(text string) (p EndpointPattern, err error) {
	if strings.HasPrefix(text, "/") {
		return EndpointPattern{path: path.Clean(text)}, nil
	}
	host, ports, err := net.SplitHostPort(text)
	if err != nil {
		return p, errors.New("expected HOST:PORT, CIDR:PORT or a socket's path; * stands for any port, and IPv6 goes in [ ]")
	}
	if err := p.parsePorts(ports); err != nil {
		return p, err
	}
	host = strings.TrimSuffix(strings.ToLower(host), ".")
	ip, notIP := netip.ParseAddr(host)
	switch {
	case strings.Contains(host, "/"):
		p.network, err = netip.ParsePrefix(host)
	case notIP == nil:
		p.network = netip.PrefixFrom(ip.Unmap(), ip.Unmap().BitLen())
	case numericPattern().MatchString(host):
		err = errors.New("a range of addresses is written as a CIDR, such as 10.0.0.0/16")
	case !namePattern().MatchString(host):
		err = fmt.Errorf("%q is no name, IP address or CIDR", host)
	default:
		p.name = host
	}
	return p, err
}

func (p *EndpointPattern) parsePorts(text string) error {
	if text == "*" {
		p.high = math.MaxUint16
		return nil
	}
	from, to, isRange := strings.Cut(text, "-")
	if !isRange {
		to = from
	}
	low, lowErr := strconv.ParseUint(from, 10, 16)
	high, highErr := strconv.ParseUint(to, 10, 16)
	if cmp.Or(lowErr, highErr) != nil || low > high {
		return fmt.Errorf("%q is no port, range of ports such as 8000-8099, or *", text)
	}
	p.low, p.high = uint16(low), uint16(high)
	return nil
}

// matches resolves nothing, so a name never matches a CIDR, and an address no name but *.
func (p EndpointPattern) matches(e endpoint.Endpoint) bool {
	if p.path != "" || e.Path != "" {
		return p.path != "" && e.Path != "" && spelling.Matches(p.path, e.Path)
	}
	if e.Port < p.low || e.Port > p.high {
		return false
	}
	if ip, err := netip.ParseAddr(e.Host); err == nil {
		return p.name == "*" || p.network.Contains(ip)
	}
	return p.name != "" && spelling.Matches(p.name, strings.TrimSuffix(e.Host, "."))
}

func matchEndpoint(patterns []string, e endpoint.Endpoint) bool {
	return slices.ContainsFunc(patterns, func(text string) bool {
		pattern, err := ParseEndpointPattern(text)
		return err == nil && pattern.matches(e)
	})
}
