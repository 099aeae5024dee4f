"""Only the owner's jobs run as the agent's user, and no two tenants get one user unasked."""

import os
import pwd

import pytest

from slicewise.bus import open_bus, topics
from slicewise.bus.kafka.security import variable
from slicewise.errors import BadInput
from slicewise_agent.shell.accounts import open_accounts
from tests.services.agent.rig import ADA, BOB, as_root, running_node


async def uid_of(node, tenant):
    """None if its job is refused."""
    ended = await node.run("id -u", tenant=tenant)
    if ended.started_s is None:
        assert ended.outcome == "failed"
        return None
    return int(await node.shipped(ended.attempt))


async def test_only_the_owners_jobs_run_as_the_agents_user(folder):
    async with running_node(folder) as node:
        await node.add_tenant("admin", None, operator=True)
        await node.add_tenant("former", None, operator=True, removed=True)
        await node.add_tenant("lab", None)
        for tenant in ("default", "named-on-the-bus", "admin"):
            assert await uid_of(node, tenant) == os.geteuid()
        assert [await uid_of(node, tenant) for tenant in ("lab", "former")] == [None, None]
        await node.add_tenant("admin", None)
        assert await uid_of(node, "admin") is None


@as_root
async def test_the_default_user_is_not_for_tenants(folder):
    async with running_node(folder, default_user=str(BOB)) as node:
        await node.add_tenant("lab", None)
        assert [await uid_of(node, tenant) for tenant in ("default", "lab")] == [BOB, None]
        await node.add_tenant("bob", BOB)
        assert [await uid_of(node, tenant) for tenant in ("default", "bob")] == [None, BOB]


@as_root
async def test_tenants_share_the_default_user_when_asked_but_never_the_agents(folder):
    async with running_node(folder, default_user=str(BOB), share_default_user=True) as node:
        await node.add_tenant("lab", None)
        assert await uid_of(node, "lab") == BOB
    for user in (None, "root"):
        with pytest.raises(BadInput, match="--share-default-user"):
            async with running_node(folder, default_user=user, share_default_user=True):
                pass


@as_root
async def test_a_name_and_a_number_of_one_user_are_not_two_users(folder):
    uid = pwd.getpwnam("nobody").pw_uid
    async with running_node(folder) as node:
        await node.add_tenant("ada", "nobody")
        assert await uid_of(node, "ada") == uid
        await node.add_tenant("bob", f"{uid}:{ADA}")
        assert [await uid_of(node, tenant) for tenant in ("ada", "bob")] == [None, None]
        await node.add_tenant("bob", uid, shares_user=True)
        assert [await uid_of(node, tenant) for tenant in ("ada", "bob")] == [uid, uid]
        await node.add_tenant("bob", uid, removed=True)
        assert [await uid_of(node, tenant) for tenant in ("ada", "bob")] == [uid, None]


async def test_on_a_bus_with_logins_a_tenant_without_an_account_is_not_the_owner(tmp_path, monkeypatch):
    monkeypatch.setenv(variable("username"), "agent")
    monkeypatch.setenv(variable("password"), "secret")
    async with open_bus(tmp_path, create=True) as bus:
        await bus.create([topics.ACCOUNTS])
        bus.address = "kafka://127.0.0.1:9092"
        async with open_accounts(bus) as accounts:
            assert [(await accounts.tenant(name)).is_owner for name in ("default", "lab")] == [True, False]
