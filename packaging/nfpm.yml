# packaging/build fills in the variables, and stages the files.
name: swarmplace
arch: ${GOARCH}
version: ${VERSION}
section: admin
maintainer: The swarmplace project
description: Places Docker Swarm services and containers by live load
contents:
  - {src: usr, dst: /usr, type: tree}
  - {src: swarmplace.service, dst: /lib/systemd/system/swarmplace.service, packager: deb}
  - {src: swarmplace.service, dst: /usr/lib/systemd/system/swarmplace.service, packager: rpm}
  - {src: config.yml, dst: /etc/swarmplace/config.yml, type: "config|noreplace"}
  - {src: /usr/bin/swarmplace, dst: /usr/libexec/docker/cli-plugins/docker-place, type: symlink}
scripts:
  postinstall: scripts/postinstall
  preremove: scripts/preremove
  postremove: scripts/postremove
