# Who may do what.
#
# input: principal {id, tenant, roles, subject, all_tenants}, tenant, action, purpose, subject, history, store, class.
# Subjects and histories are keyed hashes. Each of the last four is null where a request names none, or several.
package sourcekeep

grants := {
	"agent": {"events.append", "items.read", "search", "erasure.request"},
	"operator": {
		"stores.manage", "stores.read", "repair", "drill", "migrate", "jobs",
		"histories.list", "verdict.read", "policy.read", "doctor", "sinks.manage", "items.import",
	},
	"privacy": {
		"events.read", "items.read", "export", "histories.list", "histories.set",
		"erase", "holds.manage", "holds.list", "sweep", "receipts.read", "policy.read",
		"erasure.review", "items.export",
	},
	"auditor": {
		"verify", "audit.read", "log.read", "receipts.read", "holds.list",
		"verdict.read", "stores.read", "policy.read",
	},
	"admin": {"tokens.manage"},
	# Only the command line and the library have this role: no token can carry it.
	"owner": {"search", "policy.apply", "keys.manage", "backup", "restore", "clock.trust"},
}

purposes := {"operations", "recall", "support", "debugging", "audit", "subject_access", "legal"}

granting_roles contains role if {
	is_names(input.principal.roles)
	some role in input.principal.roles
	is_name(input.action)
	input.action in grants[role]
}

passes contains "role" if count(granting_roles) > 0

passes contains "tenant" if {
	is_name(input.tenant)
	input.tenant == input.principal.tenant
}

# A token of all tenants may manage their tokens, or read their verdicts and metrics, if its roles have that action.
passes contains "tenant" if {
	is_name(input.tenant)
	is_name(input.action)
	input.action in {"tokens.manage", "verdict.read"}
	input.principal.all_tenants == true
}

passes contains "purpose" if {
	is_name(input.purpose)
	input.purpose in purposes
	input.purpose != "legal"
}

passes contains "purpose" if {
	input.purpose == "legal"
	"privacy" in granting_roles
}

passes contains "purpose" if {
	input.purpose == "legal"
	"owner" in granting_roles
}

passes contains "tied_subject" if input.principal.subject == null

passes contains "tied_subject" if {
	is_name(input.principal.subject)
	input.principal.subject == input.subject
}

# An agent reads for one named subject at a time.
passes contains "named_subject" if is_name(input.subject)

passes contains "named_subject" if input.action == "events.append"

passes contains "named_subject" if count(granting_roles - {"agent"}) > 0

passes contains "named_subject" if count(granting_roles) == 0

requirements := {
	"role": "none of the caller's roles may do this",
	"tenant": "the caller belongs to another tenant",
	"purpose": "the purpose must be operations, recall, support, debugging, audit, subject_access or (for the privacy role) legal",
	"tied_subject": "the token is tied to one subject, and the request must name that subject alone",
	"named_subject": "an agent must name one subject",
}

unmet := object.keys(requirements) - passes

access_reasons := {requirements[name] | some name in unmet} | deny

# Data that only a hold keeps is readable for one purpose.
default sees_held := false

sees_held if input.purpose == "legal"

access := {
	"allow": count(access_reasons) == 0,
	"reasons": sort(access_reasons),
	"sees_held": sees_held,
}
