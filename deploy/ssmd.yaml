# docs/daemon.md describes every key. Check a change, and load one to the callers, with:
#   ssmd serve --config /etc/ssmd/ssmd.yaml --check && systemctl reload ssmd
listen: unix:///run/ssmd/ssmd.sock
state_dir: /var/lib/ssmd
audit:
  file: /var/log/ssmd/audit.jsonl

# Nobody but the daemon's own user may call it until they are named here, root included.
callers: []
#  - name: deploy
#    unix_user: deploy
#    allow:
#      - methods: [Exec, Run, Put, Get, Stat, ListSessions, CloseSessions, ListTargets]
#        nodes: ["tag:Env=staging"]
