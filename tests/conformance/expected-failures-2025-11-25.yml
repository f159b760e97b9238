# What a server without sessions cannot do for a 2025-11-25 client. Revision 2026-07-28 has no expected failures.
server:
  # The client's answer arrives in another request, which only a session could tie to the waiting call.
  
  - tools-call-sampling
  - tools-call-elicitation
  - elicitation-sep1034-defaults
  - elicitation-sep1330-enums
  # Updates travel on a session's stream, so a subscription could never be honoured.
  - resources-subscribe
  - resources-unsubscribe
  # A warning that no session id is minted, which is by design.
  - server-sse-multiple-streams:server-sse-multiple-streams-session
