version: 1
advertise: 192.0.2.2
agent: manager.example
bind: 192.0.2.1
budget: 3s
capacity: {cpus: 1.5, memory: 2G, network: 1Gbit, disk: 40G, disk-io: 200M}
ceiling: 70%
cool-down: 2h
coordinator: yes
dir: /srv/keys
goal: pack
grace: 90s
host-root: /host
interval: 4s
join: [192.0.2.3, "192.0.2.4:7000"]
label: {zone: a}
listen: 127.0.0.1:8000
log-format: json
log-level: debug
min-gain: 12
moves-per-hour: 3
overcommit: true
password-file: /srv/password
port: 7000
quiet-hours: 22:00-06:00
rebalance: on
require-live: on
resolve-image: never
settle: 7s
socket: /srv/agent.sock
state-dir: /srv/state
strategy: hybrid
sustain: 20m
timeout: 1m
tls-cert: /srv/dashboard.crt
tls-key: /srv/dashboard.key
