package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/ssmd/ssmd/client"
	"github.com/ssmd/ssmd/internal/sandbox"
	"github.com/ssmd/ssmd/internal/testbed"
	"golang.org/x/sync/errgroup"
)

const otherAccount, otherRegion = "210987654321", "us-sandbox-2"

func nodeID(n int) string { return fmt.Sprintf("i-%017d", n) }

func named(n int, name, account, region string) sandbox.Node {
	return sandbox.Node{
		ID: nodeID(n), Account: account, Region: region, Version: sandbox.CurrentAgent,
		Tags: map[string]string{"Name": name, "Env": "prod"}, Env: []string{fmt.Sprint("ME=", n)},
	}
}

func spreadFleet() testbed.Options {
	return testbed.On(named(1, "web", "", ""), named(2, "web", otherAccount, ""), named(3, "db", otherAccount, otherRegion))
}

// writeProfiles gives each name keys in an account.
func writeProfiles(u *testbed.User, accounts map[string]string) {
	text := ""
	for name, account := range accounts {
		keys := u.NewUserIn(account, name)
		text += fmt.Sprintf("[profile %s]\naws_access_key_id = %s\naws_secret_access_key = %s\n", name, keys.ID, keys.Secret)
	}
	u.Env = append(u.Env, "AWS_CONFIG_FILE="+u.Write("aws-config", text))
}

func TestProfilesAndRegions(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, spreadFleet())
	writeProfiles(u, map[string]string{"prod-a": sandbox.Account, "prod-a2": sandbox.Account, "prod-b": otherAccount, "denied": "333333333333"})
	wide := " --profiles 'prod-*' --regions " + sandbox.Region + "," + otherRegion + " "
	u.Expect("ssmd exec --tag Env=prod"+wide+"'echo $ME' | sort", nodeID(1)+": 1\n"+nodeID(2)+": 2\n"+nodeID(3)+": 3\n")
	u.Expect("ssmd exec --names --tag Env=prod"+wide+"'echo $ME' | sort", "db: 3\nweb/"+nodeID(1)+": 1\nweb/"+nodeID(2)+": 2\n")
	contains(t, u.Run("ssmd exec --json --tag Name=db"+wide+"true"), `"account":"`+otherAccount+`","region":"`+otherRegion)
	equal(t, "rows", strings.Count(u.Run("ssmd targets"+wide), "Online"), 3)
	u.Expect("ssmd exec"+wide+"db 'echo $ME'; ssmd exec"+wide+nodeID(2)+" 'echo $ME'", "3\n2\n")
	u.Expect("printf '%s\n' db "+nodeID(3)+" "+nodeID(1)+" | ssmd exec --targets -"+wide+"'echo $ME' | sort", "db: 3\n"+nodeID(1)+": 1\n")
	u.Expect("ssmd get --tag Env=prod"+wide+"/etc/passwd got 2>/dev/null; ls got | wc -l", "3\n")
	u.Refused("ssmd exec"+wide+"web true", "AMBIGUOUS_TARGET", otherAccount)
	u.Refused("ssmd exec"+wide+"none true", "NO_SUCH_TARGET")
	u.Refused("ssmd exec --profiles 'prod-*,typo' db true", `matches "typo"`)
	u.Refused("ssmd exec --profiles '' db true", "empty")
	u.Refused("ssmd targets --profile prod-a --profiles prod-b", "only one")

	u.Refuse(sandbox.Refusal{Action: "DescribeInstanceInformation", Principal: "denied", Code: sandbox.AccessDenied})
	got := u.Try("ssmd exec --tag Name=web --profiles prod-a,denied 'echo $ME'")
	equal(t, "the rest", fmt.Sprint(got.Stdout, got.Status), nodeID(1)+": 1\n255")
	contains(t, got.Stderr, "denied: its nodes cannot be listed")
	equal(t, "a list's status", u.Try("ssmd targets --profiles prod-a,denied").Status, 255)
	u.Refused("ssmd exec --profiles prod-a,denied web true", "it may be in denied")
}

func TestOrganization(t *testing.T) {
	t.Parallel()
	o := spreadFleet()
	o.Sandbox.Members = []sandbox.Member{{ID: "444444444444", Suspended: true}, {ID: "555555555555", NoRoles: true}}
	for i := range 45 {
		o.Sandbox.Members = append(o.Sandbox.Members, sandbox.Member{ID: fmt.Sprintf("%012d", i)})
	}
	u := testbed.NewUser(t, o)
	holdTo(t, u, "organization caller", "OnlyForNamesAndTags")
	got := u.Try("ssmd exec --org-role ops --tag Env=prod 'echo $ME'")
	contains(t, got.Stdout+got.Stderr, ": 1\n", ": 2\n", "555555555555: its nodes cannot be listed", "1 of 3 nodes failed")
	equal(t, "a suspended account is tried", strings.Contains(got.Stderr, "4444"), false)
	equal(t, "pages", u.Succeeded("ListAccounts"), 4)
	u.Refused("ssmd targets --org-role 'a b'", "not a role's name")
	writeProfiles(u, map[string]string{"member": otherAccount})
	u.Refused("ssmd targets --org-role ops --profile member", "management account")
}

func TestEachAccountHasItsOwnQuota(t *testing.T) {
	t.Parallel()
	o := testbed.Options{Quotas: true}
	accounts := map[string]string{}
	for i := range 12 {
		account := fmt.Sprintf("%012d", i%3)
		accounts["p"+account] = account
		o.Sandbox.Nodes = append(o.Sandbox.Nodes, named(i, "n", account, ""))
	}
	u := testbed.NewUser(t, o)
	writeProfiles(u, accounts)
	u.Run("ssmd exec --profiles 'p*' --tag Env=prod --runner sh true")
	starts, early := u.Calls("StartSession"), map[string]int{}
	for _, call := range starts[:9] {
		early[call.Account]++
	}
	equal(t, "the first second's starts", fmt.Sprint(early), "map[000000000000:3 000000000001:3 000000000002:3]")
	equal(t, "starts, none throttled", len(starts), 12)
}

func TestPolicyJudgesEachIdentity(t *testing.T) {
	m := newTeam(t, spreadFleet())
	writeProfiles(m.User, map[string]string{"a": sandbox.Account, "b": otherAccount})
	d := m.serve("daemon", `callers:
  - {name: old, token_sha256: `+hashed("old")+`, allow: [{methods: ["*"], nodes: ["*"], profiles: ["*"]}]}
  - {name: a, token_sha256: `+hashed("a")+`, allow: [{methods: ["*", ListIdentities], nodes: ["*"], profiles: [a]}]}
`)
	m.Env = append(m.Env, "SSMD_ADDR="+d.addr)
	m.Refused("SSMD_TOKEN=old ssmd targets --profiles '*'", "call ListIdentities")
	got := m.Try("SSMD_TOKEN=a ssmd exec --profiles '*' --tag Env=prod 'echo $ME'")
	equal(t, "what ran", got.Stdout, nodeID(1)+": 1\n")
	contains(t, got.Stderr, `with the profile "b"`)
}

func TestBareWordIsANameTagOrElseAnID(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.On(named(1, "web", "", ""), named(2, "db", "", ""), named(3, "db", "", ""), sandbox.Node{ID: "plain", Env: []string{"ME=plain"}}))
	u.Expect("ssmd exec "+nodeID(1)+" true", "")
	equal(t, "lookups of an id", len(u.Calls("DescribeInstanceInformation")), 0)
	u.Expect("ssmd exec web 'echo $ME'; ssmd exec plain 'echo $ME'", "1\nplain\n")
	u.Expect("printf '%s\n' web "+nodeID(1)+" | ssmd exec --targets - 'echo $ME'", "web: 1\n")
	u.Refused("ssmd exec db true", "AMBIGUOUS_TARGET")
	u.Refused("ssmd exec "+nodeID(1)[2:]+".sandbox.internal true", "no node has that Name tag")
	u.Refused("ssmd exec plain.sandbox.internal true", "TARGET_NOT_CONNECTED") // its host name
	u.Run("ssmd close web; ssmd close plain")
	equal(t, "sessions", u.Sessions(""), 0)

	u.Run("ssmd stop")
	u.Refuse(sandbox.Refusal{Action: "DescribeInstanceInformation", Code: sandbox.AccessDenied})
	u.Expect("ssmd exec plain 'echo $ME'", "plain\n")
	u.Refused("ssmd exec web true", "TARGET_NOT_CONNECTED", "names could not be looked up")
}

func TestWarmOpensSessionsAhead(t *testing.T) {
	t.Parallel()
	u := testbed.NewUser(t, testbed.On(named(1, "web", "", ""), named(2, "db", "", ""), named(3, "idle", "", "")))
	u.Expect("ssmd warm web "+nodeID(2)+" db", "")
	equal(t, "sessions", u.Sessions(""), 2)
	contains(t, u.Try("ssmd exec -v web true").Stderr, "reused")
	u.Refused("ssmd warm", "give a TARGET")
	u.Refused("ssmd warm web --tag Env=prod", "only one")
	u.Refused("ssmd warm web "+nodeID(9), "1 of 2 nodes failed")
}

func TestHybridNodeGetsNoSessionForSpeed(t *testing.T) {
	const id = "mi-0123456789abcdef0"
	onBothRunners(t, testbed.On(sandbox.Node{ID: id}), func(t *testing.T, b *testbed.Bed) {
		dir := testbed.Dir(t)
		write(t, dir+"/big", noise(1, 3<<20))
		var callers errgroup.Group
		for range 8 {
			callers.Go(b.Shell("sleep 0.2").Run)
		}
		must(t, callers.Wait(), second(b.Client.Put(t.Context(), b.Route, dir+"/big", dir+"/a", client.TransferOptions{})))
		equal(t, "sessions", b.Succeeded("StartSession"), 1)
		must(t, second(b.Client.Put(t.Context(), b.Route, dir+"/big", dir+"/b", client.TransferOptions{Parallel: 3})))
		equal(t, "sessions that were asked for", b.Succeeded("StartSession"), 3)
	})
}

func TestSandboxAnswersTheAWSCLIOnFleets(t *testing.T) {
	t.Parallel()
	aws := testbed.NeedSetting(t, "SSMD_TEST_AWS") + " --output text "
	testbed.Heavy(t)
	c := container("web", 1, "app")
	u := testbed.NewUser(t, testbed.On(named(1, "web", "", ""), named(2, "db", otherAccount, ""), sandbox.Node{Container: c}))
	contains(t, u.Run(aws+"organizations list-accounts"), sandbox.Account, otherAccount, "ACTIVE")
	contains(t, u.Run(aws+"sts get-session-token --serial-number "+sandbox.MFASerial+" --token-code 123456"), "ASIA")
	contains(t, u.Run(aws+"ecs describe-tasks --cluster $("+aws+"ecs list-clusters --query clusterArns) --tasks $("+aws+"ecs list-tasks --cluster my_shop --query taskArns)"), "ExecuteCommandAgent")
	id := strings.TrimSpace(u.Run(aws + "ssm send-command --instance-ids " + nodeID(1) + ` --document-name AWS-RunShellScript --parameters 'commands=["echo $ME; exit 7"]' --query Command.CommandId`))
	eventually(t, "it has failed", func() bool {
		return strings.Contains(u.Run(aws+"ssm list-command-invocations --details --command-id "+id), "Failed")
	})
	contains(t, u.Run(aws+"ssm get-command-invocation --instance-id "+nodeID(1)+" --command-id "+id), "exit status 7", "1\n")
}

func TestAWSCLIExecutesInTheSandboxsContainer(t *testing.T) {
	t.Parallel()
	aws := testbed.NeedSetting(t, "SSMD_TEST_AWS")
	testbed.Need(t, "session-manager-plugin")
	testbed.Heavy(t)
	c := container("web", 1, "app")
	o := testbed.On(sandbox.Node{Container: c})
	o.Sandbox.UnsignedDial = true
	u := testbed.NewUser(t, o)
	u.Env = append(u.Env, "SSL_CERT_FILE="+u.CAFile())
	line := aws + " ecs execute-command --endpoint-url " + u.URL() + " --cluster my_shop --task " + c.TaskID() + ` --interactive --command 'echo $HOME ; id'`
	contains(t, u.Run("sleep 8 | "+line), "$HOME ; id")
}
