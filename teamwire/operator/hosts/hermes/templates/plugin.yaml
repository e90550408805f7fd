name: teamwire
version: "{version}"
description: Lets this agent work in a team, with one wake per request and one per result.
provides_tools: [send_to_agent]
provides_middleware: [llm_execution, tool_execution]
provides_hooks:
  - pre_gateway_dispatch
  - pre_llm_call
  - pre_tool_call
  - subagent_start
  - pre_approval_request
  - post_approval_response
  - post_api_request
  - transform_llm_output
  - post_llm_call
  - on_session_end
