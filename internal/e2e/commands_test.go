package e2e

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/ssmd/ssmd/client"
	"github.com/ssmd/ssmd/internal/conformance"
	"github.com/ssmd/ssmd/internal/sandbox"
	"github.com/ssmd/ssmd/internal/testbed"
	ssmdv1 "github.com/ssmd/ssmd/proto/ssmd/v1"
)

// busyboxNode has nothing but busybox's applets.
func busyboxNode(t *testing.T) sandbox.Node {
	t.Helper()
	dir := testbed.Dir(t)
	must(t, exec.Command(testbed.Need(t, "busybox"), "--install", "-s", dir).Run())
	return sandbox.Node{Path: dir}
}

func runConformance(t *testing.T, b *testbed.Bed, windows bool) {
	t.Helper()
	for _, c := range conformance.Cases(windows) {
		t.Run(c.Name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			must(t, c.Run(ctx, conformance.Node{Client: b.Client, Route: b.Route, Windows: windows}))
		})
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	plain := func(node sandbox.Node) func(*testing.T) sandbox.Node {
		return func(t *testing.T) sandbox.Node {
			if node.Shell != "" {
				testbed.Need(t, node.Shell)
			}
			return node
		}
	}
	for name, c := range map[string]struct {
		runner ssmdv1.Runner
		node   func(*testing.T) sandbox.Node
	}{
		"python":            {python, plain(sandbox.Node{})},
		"python with KMS":   {python, plain(sandbox.Node{KMS: true})},
		"python, agent 2.3": {python, plain(sandbox.Node{KMS: true, Version: sandbox.OldAgent})},
		"python 3.6": {python, func(t *testing.T) sandbox.Node {
			return sandbox.Node{Path: filepath.Dir(testbed.NeedSetting(t, "SSMD_TEST_PYTHON36")) + ":/usr/bin:/bin"}
		}},
		"dash":              {sh, plain(sandbox.Node{Shell: "dash", Without: []string{"python"}})},
		"bash with KMS":     {sh, plain(sandbox.Node{Shell: "bash", Without: []string{"python"}, KMS: true})},
		"sh, agent 2.3.479": {sh, plain(sandbox.Node{Without: []string{"python"}, Version: sandbox.FreezingAgent})},
		"busybox":           {sh, busyboxNode},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if c.runner == python {
				testbed.Need(t, "python3")
			}
			node := c.node(t)
			b := testbed.New(t, testbed.On(node))
			cmd := b.Shell("true")
			must(t, cmd.Run())
			equal(t, "the runner that PRE chose", cmd.Session().GetRunner(), c.runner)
			equal(t, "encrypted", cmd.Session().GetEncrypted(), node.KMS)
			runConformance(t, b, false)
			equal(t, "sessions lost", b.Succeeded("TerminateSession"), 0)
		})
	}
}

func TestExitRunsOnceAndKeepsTheSession(t *testing.T) {
	onBothRunners(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		file := filepath.Join(testbed.Dir(t), "ran")
		output, err := b.Shell("echo x >>" + file + "; echo 0; exit 3").Output()
		if exit, ok := errors.AsType[*client.ExitError](err); !ok || exit.Status != 3 || string(output) != "0\n" {
			t.Fatalf("got %q, %v", output, err)
		}
		b.Expect("cat "+file, "x\n")
		equal(t, "starts", b.Succeeded("StartSession"), 1)
	})
}

func TestShellsAndProfiles(t *testing.T) {
	t.Parallel()
	const fancy = `PS1='\[\e[1;32m\]\u@\h\[\e[0m\]:\w\$ '; PROMPT_COMMAND='printf "\033]0;%s\007" "$PWD"'`
	const chatty = `export HOME=$(mktemp -d DIR/XXXX); printf '%s\n' 'echo Welcome; uname -a; echo "Last login: never"' >~/.bash_profile` + "\n"
	for name, c := range map[string]struct {
		need         string
		node         sandbox.Node
		line, stdout string
	}{
		"bash with colours and a title": {"bash", sandbox.Node{Shell: "bash", Profile: fancy}, "echo hi", "hi\n"},
		"bracketed paste":               {"bash", sandbox.Node{Profile: "exec bash --norc\nbind 'set enable-bracketed-paste on'"}, "echo /tmp/x", "/tmp/x\n"},
		"a shell that reads late":       {"sh", sandbox.Node{Profile: "sleep 3"}, "sleep 1; echo real", "real\n"},
		"exec bash, then cd":            {"bash", sandbox.Node{Profile: "exec bash\ncd /var"}, "pwd", "/var\n"},
		"a nested bash":                 {"bash", sandbox.Node{Profile: "bash"}, "echo ok", "ok\n"},
		"a nested bash on agent 2.3":    {"bash", sandbox.Node{Profile: "bash", Version: sandbox.OldAgent}, "echo ok", "ok\n"},
		"a chatty login shell":          {"bash", sandbox.Node{Profile: chatty + "cd; exec bash -l"}, "echo ok", "ok\n"},
		"a banner":                      {"sh", sandbox.Node{Profile: `seq -f 'Line %g: authorised use only. Password: never share it' 40`}, "echo ok", "ok\n"},
		"zsh":                           {"zsh", sandbox.Node{Profile: "exec zsh"}, "echo ok", "ok\n"},
		"an exported variable":          {"sh", sandbox.Node{Profile: "export SITE=blue"}, "echo $SITE", "blue\n"},
		"set -xv":                       {"sh", sandbox.Node{Profile: "set -xv"}, "echo ok", "ok\n"},
		"sudo su -":                     {"sudo", sandbox.Node{Profile: "sudo su -", Isolated: true}, "id -un", "root\n"},
		"sudo su - app":                 {"sudo", sandbox.Node{Profile: "sudo su - app", Isolated: true}, "id -un", "app\n"},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.Need(t, c.need)
			c.node.Profile = strings.ReplaceAll(c.node.Profile, "DIR", testbed.Dir(t))
			onBothRunners(t, testbed.On(c.node), func(_ *testing.T, b *testbed.Bed) {
				b.Expect(c.line, c.stdout)
				b.Expect("echo ok", "ok\n")
			})
		})
	}
}

func TestSlowProfileIsPaidOnce(t *testing.T) {
	onBothRunners(t, testbed.On(sandbox.Node{Profile: "sleep 15"}), func(t *testing.T, b *testbed.Bed) {
		for range 3 {
			b.Expect("echo ok", "ok\n")
		}
		equal(t, "starts", b.Succeeded("StartSession"), 1)
	})
}

func TestProfileThatNeverReachesAShell(t *testing.T) {
	testbed.Need(t, "top")
	o := testbed.On(sandbox.Node{Profile: "stty rows 12 cols 100; top"})
	o.Pool.ShellTimeout = 5 * time.Second
	onBothRunners(t, o, func(t *testing.T, b *testbed.Bed) {
		file := filepath.Join(testbed.Dir(t), "ran")
		e := failure(t, b.Shell("touch "+file).Run(), "SHELL_NOT_READY")
		if e.MayHaveStarted || e.Phase != "PRE" || e.State != "probe" || e.LastOutput == "" || strings.Contains(e.LastOutput, "\x1b") {
			t.Errorf("got %+v", *e)
		}
		contains(t, e.Hint, "shell profile")
		if _, err := os.Stat(file); err == nil {
			t.Error("the command ran")
		}
	})
}

func TestPasswordPromptIsNeverAnswered(t *testing.T) {
	const setup = `echo 'ssm-user ALL=(ALL) ALL' >/etc/sudoers.d/ssm-agent-users; echo ssm-user:secret | chpasswd`
	o := testbed.On(sandbox.Node{Profile: "sudo su -", Isolated: true, Setup: setup})
	o.Slow = true
	onBothRunners(t, o, func(t *testing.T, b *testbed.Bed) {
		e := failure(t, b.Shell("true").Run(), "PASSWORD_PROMPT")
		contains(t, e.LastOutput+e.Hint, "password for ssm-user", "shell profile")
		equal(t, "bytes typed", b.Counts().BytesIn, 0)

		contains(t, failure(t, b.Shell("true").Run(), "PASSWORD_PROMPT").Hint, "ssmd close")
		equal(t, "starts while the failure is remembered", b.Succeeded("StartSession"), 1)
		_, err := b.Client.CloseSessions(t.Context(), b.Route, false)
		must(t, err)
		failure(t, b.Shell("true").Run(), "PASSWORD_PROMPT")
		equal(t, "starts after close", b.Succeeded("StartSession"), 2)
	})
}

func TestNoRunner(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.On(sandbox.Node{Without: []string{"python", "mkfifo"}}))
	contains(t, failure(t, b.Shell("true").Run(), "NO_RUNNER").Cause, "no Python", "mkfifo")
}

func TestUserRunsThroughSudo(t *testing.T) {
	onBothRunners(t, testbed.On(sandbox.Node{Isolated: true}), func(t *testing.T, b *testbed.Bed) {
		data := conformance.Noise(1, 50_000)
		cmd := b.Shell("id -un\necho \"$SECRET\"; pwd; cat")
		cmd.User, cmd.Env, cmd.Dir, cmd.Stdin = "app", []string{"SECRET=a b"}, "~", bytes.NewReader(data)
		output, err := cmd.Output()
		must(t, err)
		equal(t, "stdout", string(output), "app\na b\n/home/app\n"+string(data))

		ctx, cancel := context.WithCancel(t.Context())
		cmd = b.Client.Shell(ctx, b.Route, `trap "" TERM; echo up; sleep 654`)
		cmd.User = "root"
		stdout, wait := background(t, cmd)
		testbed.AwaitText(t, stdout, "up\n")
		cancel()
		_, err = wait()
		failure(t, err, "CANCELLED")
		eventually(t, "root's command ends", func() bool { return !runs(b.Sandbox, "sleep 654") })
	})
}

func runs(box *sandbox.Sandbox, command string) bool { return runsOn(box, testbed.Node, command) }

func runsOn(box *sandbox.Sandbox, node, command string) bool {
	for _, line := range box.Processes(node) {
		if line == command {
			return true
		}
	}
	return false
}

func TestTerminal(t *testing.T) {
	onBothRunners(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		cmd := b.Shell("stty size; read line; stty size; echo $line >&2; exit 6")
		stdin, keys := io.Pipe()
		defer keys.Close()
		cmd.Terminal, cmd.Stdin = &client.Size{Rows: 30, Cols: 100}, stdin
		if b.Route.Runner == sh {
			contains(t, failure(t, cmd.Run(), "UNSUPPORTED").Hint, "Python")
			return
		}
		stdout, wait := background(t, cmd)
		testbed.AwaitText(t, stdout, "30 100\r\n")
		must(t, cmd.Resize(client.Size{Rows: 40, Cols: 120}))
		_, err := io.WriteString(keys, "hello\r")
		must(t, err)
		rest, err := wait()
		equal(t, "the screen and the end", rest+err.Error(), "hello\r\n40 120\r\nhello\r\nexit status 6")
	})
}

func TestDetachedProcessOutlivesTheSession(t *testing.T) {
	onBothRunners(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		dir := testbed.Dir(t)
		b.Expect("cd "+dir+"; nohup sh -c 'until [ -e go ]; do sleep 0.1; done; echo alive >out' >/dev/null 2>&1 &", "")
		_, err := b.Client.CloseSessions(t.Context(), b.Route, false)
		must(t, err)
		time.Sleep(time.Second)
		must(t, os.WriteFile(dir+"/go", nil, 0o644))
		eventually(t, "the detached process writes", func() bool { return read(dir+"/out") == "alive\n" })
	})
}

func TestRunnerDeathEndsItsCommand(t *testing.T) {
	onBothRunners(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		wait := running(t, b, "sleep 655")
		killed := 0
		for pid, line := range b.Processes(testbed.Node) {
			if strings.Contains(line, "ssmd-runner") || strings.Contains(line, "zlib.decompress") && strings.Contains(read("/proc/"+strconv.Itoa(pid)+"/status"), "Threads:\t2") {
				_ = syscall.Kill(pid, syscall.SIGTERM) // a subshell may have gone already
				killed++
			}
		}
		fired(t, "the runner was killed", killed)
		_, err := wait()
		if e := failure(t, err, "RUNNER_DIED"); !e.MayHaveStarted {
			t.Error("the error says that the command did not start")
		}
		eventually(t, "the command ends", func() bool { return !runs(b.Sandbox, "sleep 655") })
		b.Expect("echo ok", "ok\n")
	})
}

func TestRunnerReplacesItsWatcher(t *testing.T) {
	t.Parallel()
	testbed.Need(t, "python3")
	b := testbed.New(t, testbed.Options{})
	withThreads := func(count string) (pids []int) {
		for pid, line := range b.Processes(testbed.Node) {
			status := read("/proc/" + strconv.Itoa(pid) + "/status")
			if strings.Contains(line, "zlib.decompress") && strings.Contains(status, "Name:\tpython") && strings.Contains(status, "Threads:\t"+count) {
				pids = append(pids, pid)
			}
		}
		return pids
	}
	wait := running(t, b, "sleep 656")
	watchers := withThreads("1")
	fired(t, "the watcher was found", len(watchers))
	must(t, syscall.Kill(watchers[0], syscall.SIGKILL))
	eventually(t, "it has a successor", func() bool {
		successors := withThreads("1")
		return len(successors) == 1 && successors[0] != watchers[0]
	})
	must(t, syscall.Kill(withThreads("2")[0], syscall.SIGKILL))
	_, err := wait()
	failure(t, err, "RUNNER_DIED")
	eventually(t, "the command ends", func() bool { return !runs(b.Sandbox, "sleep 656") })
}

func TestBadRequestsLeaveTheDaemonWorking(t *testing.T) {
	t.Parallel()
	b := testbed.New(t, testbed.Options{})
	b.Expect("echo ok", "ok\n")
	for reason, changes := range map[string][]func(*client.Cmd){
		"INVALID_ARGUMENT": {
			func(c *client.Cmd) { c.Line = "" },
			func(c *client.Cmd) { c.Line = "a\x00b" },
			func(c *client.Cmd) { c.Args = []string{"both"} },
			func(c *client.Cmd) { c.Env = []string{"A;B=1"} },
			func(c *client.Cmd) { c.User = "-u root" },
			func(c *client.Cmd) { c.Timeout = -time.Second },
			func(c *client.Cmd) { c.Route.Target = "" },
			func(c *client.Cmd) { c.Route.Target = "a\r\nb" },
			func(c *client.Cmd) { c.Route.Runner = 77 },
			func(c *client.Cmd) { c.Route.Reason = strings.Repeat("r", 300) },
		},
		"COMMAND_TOO_LARGE": {
			func(c *client.Cmd) { c.Line = strings.Repeat("x", 2<<20) },
			func(c *client.Cmd) { c.Line = strings.Repeat("x", 8<<20) },
		},
		"TARGET_NOT_CONNECTED": {func(c *client.Cmd) { c.Route.Target = "nowhere" }},
		"INVALID_DOCUMENT":     {func(c *client.Cmd) { c.Route.Document = "Nothing" }, func(c *client.Cmd) { c.Route.Document = sandbox.SSHDocument }},
	} {
		for _, change := range changes {
			cmd := b.Shell("true")
			change(cmd)
			if e := failure(t, cmd.Run(), reason); e.MayHaveStarted {
				t.Errorf("%v: marked as perhaps started", e)
			}
		}
	}
	b.Expect("echo ok", "ok\n")
	equal(t, "starts, the port session's included", b.Succeeded("StartSession"), 2)
}

func TestFailingStdinCancelsInsteadOfEnding(t *testing.T) {
	onBothRunners(t, testbed.Options{}, func(t *testing.T, b *testbed.Bed) {
		file := filepath.Join(testbed.Dir(t), "complete")
		cmd := b.Shell("cat >/dev/null && touch " + file)
		stdin, writer := io.Pipe()
		cmd.Stdin = stdin
		go func() {
			_, _ = writer.Write([]byte("half"))
			writer.CloseWithError(errors.New("bad disk"))
		}()
		contains(t, failure(t, cmd.Run(), "LOCAL_FILE").Cause, "bad disk")
		b.Expect("sleep 1; test ! -e "+file, "")
	})
}
