# deploy/package.sh fills in the variables and the folder build/.
name: ssmd
arch: ${GOARCH}
version: ${VERSION}
maintainer: The ssmd authors
description: Commands and file copies over pooled AWS Session Manager sessions
homepage: https://github.com/ssmd/ssmd
section: admin
recommends: [ca-certificates]
scripts:
  postinstall: add-user.sh
  preremove: stop-service.sh
contents:
  - {src: build/ssmd, dst: /usr/bin/ssmd, file_info: {mode: 0755}}
  - {src: ssmd, dst: /usr/bin/ssmd-ssh, type: symlink}
  - {src: systemd/ssmd.service, dst: /usr/lib/systemd/system/ssmd.service}
  - {src: ssmd.yaml, dst: /etc/ssmd/ssmd.yaml, type: config|noreplace}
  - {src: build/bash, dst: /usr/share/bash-completion/completions/ssmd}
  - {src: build/fish, dst: /usr/share/fish/vendor_completions.d/ssmd.fish}
  - {src: build/zsh, dst: /usr/share/zsh/vendor-completions/_ssmd, packager: deb}
  - {src: build/zsh, dst: /usr/share/zsh/site-functions/_ssmd, packager: rpm}
