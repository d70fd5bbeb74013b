package access

import "testing"

func TestPatterns(t *testing.T) {
	for c, want := range map[[2]string]bool{
		{"*", ""}: true, {"", ""}: true, {"i-1", "i-12"}: false, {"i-*", "mi-1"}: false, {"a*a", "a"}: false,
		{"arn:*:role/ci-*", "arn:aws:iam::1:role/ci-x/y"}: true, {"*-a*b", "x-ab-c"}: false,
	} {
		if got := match(c[0], c[1]); got != want {
			t.Errorf("%q against %q gave %v", c[0], c[1], got)
		}
	}
}

func TestOneRuleMustAllowTheWholeRequest(t *testing.T) {
	caller := &Caller{Name: "c", grant: Grant{Allow: []Rule{
		{Methods: []string{"Exec"}, Nodes: []string{"dev"}, Users: []string{"", "root"}},
		{Methods: []string{"Exec"}, Nodes: []string{"prod"}, Documents: []string{"RunAsApp"}, Regions: []string{"eu-*"}},
	}}}
	for c, allowed := range map[[4]string]bool{
		{"dev", "root", "", "us-east-1"}: true, {"prod", "", "RunAsApp", "eu-west-1"}: true,
		{"prod", "root", "RunAsApp", "eu-west-1"}: false, {"prod", "", "", "eu-west-1"}: false,
		{"prod", "", "RunAsApp", "us-east-1"}: false, {"dev", "", "RunAsApp", "eu-west-1"}: false,
	} {
		if err := caller.Check(Request{Method: "Exec", Node: &c[0], User: &c[1], Document: &c[2], Region: &c[3]}); (err == nil) != allowed {
			t.Errorf("%q gave %v", c, err)
		}
	}
}
