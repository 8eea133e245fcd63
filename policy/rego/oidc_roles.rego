# Which roles a person has, given what the company's identity provider says of them.
#
# input: claims (of a token whose signature, issuer, audience and expiry have been checked);
# mappings [{claim, value, tenant, roles}], which are the [[oidc.roles]] of the settings, where a `claim` is a path; and
# token_roles, the answer of that rule. It is passed in, so that this file compiles whichever others a user replaces.
#
# To grant in a way of your own, add to `oidc_grants` in a file of your own:
#
#	oidc_grants contains {"tenant": input.claims.customer, "role": "auditor"} if input.claims.job == "audit"
package sourcekeep

oidc_grants contains {"tenant": mapping.tenant, "role": role} if {
	is_array(input.mappings)
	some mapping in input.mappings
	oidc_claim_is_trusted(mapping.claim)
	is_name(mapping.value)
	oidc_claim_has(object.get(input.claims, mapping.claim, null), mapping.value)
	is_names(mapping.roles)
	some role in mapping.roles
}

oidc_claim_is_trusted(path) if {
	oidc_is_path(path)
	path[0] != "email"
}

# Many providers let people type any address.
oidc_claim_is_trusted(path) if {
	oidc_is_path(path)
	input.claims.email_verified == true
}

oidc_is_path(path) if {
	is_object(input.claims)
	is_names(path)
	count(path) > 0
}

oidc_claim_has(claim, value) if {
	is_string(claim)
	claim == value
}

oidc_claim_has(claim, value) if {
	is_array(claim)
	some member in claim
	is_string(member)
	member == value
}

# A person can have the roles that a token can, and so never the owner's.
oidc_valid_grants contains grant if {
	some grant in oidc_grants
	is_name(grant.tenant)
	is_name(grant.role)
	is_names(input.token_roles)
	grant.role in input.token_roles
}

oidc_roles := [grant | some grant in oidc_valid_grants]
