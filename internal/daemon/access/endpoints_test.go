package access

import (
	"strings"
	"testing"

	"github.com/ssmd/ssmd/internal/endpoint"
)

func TestEndpointPatterns(t *testing.T) {
	for pattern, cases := range map[string]struct{ allowed, denied string }{
		"10.0.0.0/16:5432":     {"10.0.3.4:5432 [::ffff:10.0.3.4]:5432", "10.1.0.1:5432 10.0.3.4:54321 db.internal:5432 10.0.3.4.example.com:5432 0xa.0.3.4:5432"},
		"[fd00::/8]:*":         {"[FD00::1]:1", "10.0.0.1:1 [fe00::1]:1"},
		"127.0.0.1:80":         {"127.0.0.1:80", "localhost:80 127.0.0.2:80"},
		"*.Internal:8000-8099": {"DB.internal.:8000 a.b.internal:8099", "db.internal:8100 internal:8000 db.internal.example.com:8000 /x.internal"},
		"*1:80":                {"web1:80", "10.0.0.1:80"},
		"*:*":                  {"db:1 10.0.0.1:0 [::1]:65535", "/run/docker.sock"},
		"/run/app/*":           {"/run/app/a.sock /run//app/./b", "/run/app/../docker.sock /run/app localhost:1"},
	} {
		for want, addresses := range map[bool]string{true: cases.allowed, false: cases.denied} {
			for address := range strings.FieldsSeq(addresses) {
				e, err := endpoint.Parse(address)
				if err != nil || matchEndpoint([]string{pattern}, e) != want {
					t.Errorf("%s against %s: want %v (%v)", address, pattern, want, err)
				}
			}
		}
	}
	for _, pattern := range []string{"db.internal", "*", "10.0.*:80", "10.0.0.0/33:80", "db:9-1", "db:http", "fd00::/8:1", "a b:1", "run/x.sock"} {
		if _, err := ParseEndpointPattern(pattern); err == nil {
			t.Errorf("%q was taken", pattern)
		}
	}
}

func TestAnOldPolicyGainsNothing(t *testing.T) {
	rule := Rule{Methods: []string{"*"}, Nodes: []string{"*"}, Documents: []string{"*"}}
	caller := &Caller{grant: Grant{Allow: []Rule{rule}}}
	if err := caller.Check(Request{Method: "Exec"}); err != nil {
		t.Error(err)
	}
	for _, request := range []Request{{Method: "Dial"}, {Method: "Listen"}, {Method: "Exec", Parameters: map[string][]string{"command": {"id"}}}} {
		if caller.Check(request) == nil {
			t.Errorf("%+v was allowed", request)
		}
	}
}
