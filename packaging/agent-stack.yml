# The agent as a global service; see docs/how-to/install.md.
version: "3.8"

services:
  agent:
    image: ${AGENT_IMAGE:?set AGENT_IMAGE to the image that make image built}
    command: [agent, --host-root, /host, --dir, /run/secrets]
    networks: [host]
    secrets:
      - {source: agent-key, target: agent.key, mode: 0400}
    volumes:
      - {type: bind, source: /, target: /host, read_only: true, bind: {propagation: rslave}}
      # Docker's socket, and the agent's own for the commands on the host. Unlike the socket alone, the folder survives a restart of Docker.
      - {type: bind, source: /var/run, target: /var/run}
      - {type: volume, source: state, target: /var/lib/swarmplace}
    environment:
      TZ: ${TZ:-UTC}
      SWARMPLACE_SOCKET: /var/run/swarmplace/agent.sock
    cap_drop: [ALL]
    cap_add: [CHOWN, DAC_OVERRIDE]
    deploy:
      mode: global

networks:
  host:
    external: true

secrets:
  agent-key:
    name: ${AGENT_KEY_SECRET:-swarmplace-agent-key}
    external: true

volumes:
  state:
