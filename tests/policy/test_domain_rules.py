import pytest

from subagentd.policy.domain_rules import denial_of_domain, rules_for_host
from tests.support.rules import rules


@pytest.mark.parametrize(
    ("domain", "matching", "others"),
    [
        ("A.test.", ["a.test", "a.TEST."], ["b.a.test", "aa.test", "a.test.b"]),
        ("*.a.test", ["b.a.test", "c.b.a.test"], ["a.test", "ba.test"]),
        ("a.*", ["a.test"], ["a.b.test"]),
        ("bücher.test", ["xn--bcher-kva.test"], []),
        ("[::1]", ["0::1"], ["::2"]),
    ],
)
def test_a_domain_matches_by_labels(domain, matching, others):
    in_force = rules(deny=[f"WebFetch(domain:{domain})"])
    assert [host for host in matching + others if rules_for_host(in_force, host)] == matching


def test_only_a_denied_domain_binds_the_shell():
    assert not denial_of_domain(rules(deny=["WebFetch"], ask=["WebFetch(domain:a.test)"]), "a.test")
