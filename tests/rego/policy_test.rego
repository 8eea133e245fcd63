package sourcekeep_test

import data.sourcekeep

request(role, action) := {
	"principal": {"id": "p", "tenant": "t", "roles": [role], "subject": null},
	"tenant": "t",
	"action": action,
	"purpose": "operations",
	"subject": "s",
}

allowed(document) if sourcekeep.access.allow with input as document

test_only_agents_and_privacy_read_content if {
	every role in ["operator", "auditor", "admin"] {
		every action in ["events.read", "items.read", "search", "export"] {
			not allowed(request(role, action))
		}
	}
	allowed(request("privacy", "events.read"))
	allowed(request("agent", "search"))
	not allowed(request("agent", "events.read"))
}

test_an_agent_names_one_subject if not allowed(object.union(request("agent", "search"), {"subject": null}))

test_a_tied_token_stays_with_its_subject if {
	allowed(object.union(request("agent", "search"), {"principal": {"subject": "s"}}))
	not allowed(object.union(request("agent", "search"), {"principal": {"subject": "other"}}))
}

test_only_tokens_and_verdicts_cross_tenants if {
	not allowed(object.union(request("auditor", "verdict.read"), {"tenant": "u"}))
	allowed(object.union(request("auditor", "verdict.read"), {"tenant": "u", "principal": {"all_tenants": true}}))
	not allowed(object.union(request("auditor", "audit.read"), {"tenant": "u", "principal": {"all_tenants": true}}))
	not allowed(object.union(request("admin", "verdict.read"), {"tenant": "u", "principal": {"all_tenants": true}}))
	not allowed(object.union(request("privacy", "erase"), {"tenant": "u"}))
	not allowed(object.union(request("admin", "tokens.manage"), {"tenant": "u"}))
	allowed(object.union(request("admin", "tokens.manage"), {"tenant": "u", "principal": {"all_tenants": true}}))
	not allowed(object.union(request("privacy", "erase"), {"tenant": "u", "principal": {"all_tenants": true}}))
}

test_legal_is_for_privacy if {
	allowed(object.union(request("privacy", "items.read"), {"purpose": "legal"}))
	not allowed(object.union(request("agent", "items.read"), {"purpose": "legal"}))
}

test_the_later_of_deadline_and_minimum_wins if {
	class := {"name": "c", "source": 100, "memory": 500, "minimum": 95, "clock": "event"}
	got := sourcekeep.deadlines with input as {"class": class, "segments": [{"oldest": 1000, "newest": 1010}]}
	got == [{"source": 1105, "memory": 1500, "minimum": 1105}]
}

deleting(target) := {"kind": "expire", "now": 100, "clock": {"jump": 0, "tolerance": 10}, "targets": [target]}

test_expiry_holds_to_the_second if {
	sourcekeep.deletion == [[]] with input as deleting({"holds": [], "minimum": 0, "deadline": 100})
	sourcekeep.deletion == [["deadline"]] with input as deleting({"holds": [], "minimum": 0, "deadline": 101})
}

test_null_holds_allow_nothing if not sourcekeep.deletion with input as deleting({"holds": null, "minimum": 0, "deadline": 0})

publishing(tenant, class) := {"sink": {"name": "s", "tenant": "t", "classes": ["listed"]}, "tenant": tenant, "class": class}

test_a_sink_holds_only_the_listed_classes_of_its_own_tenant if {
	sourcekeep.sink_use with input as publishing("t", "listed")
	not sourcekeep.sink_use with input as publishing("t", "other")
	not sourcekeep.sink_use with input as publishing("u", "listed")
}

roles_of(claims, claim) := roles if {
	mapping := {"claim": claim, "value": "v", "tenant": "t", "roles": ["auditor", "owner", "unknown"]}
	request := {"claims": claims, "mappings": [mapping], "token_roles": sourcekeep.token_roles}
	roles := sourcekeep.oidc_roles with input as request
}

auditor := [{"tenant": "t", "role": "auditor"}]

test_a_claim_gives_only_roles_that_a_token_can_have if {
	roles_of({"groups": ["u", "v"]}, ["groups"]) == auditor
	roles_of({"realm": {"role": "v"}}, ["realm", "role"]) == auditor
	roles_of({"groups": "vv", "other": "v"}, ["groups"]) == []
	roles_of({"groups": {"a": "v"}}, ["groups"]) == []
}

test_an_email_address_counts_only_if_it_is_verified if {
	roles_of({"email": "v", "email_verified": true}, ["email"]) == auditor
	roles_of({"email": "v"}, ["email"]) == []
}
