"""Finding the channels of the servers that the bots were invited to."""

from teamwire.platforms.discord.client import DiscordClient
from teamwire.platforms.setup import Chat, Search
from teamwire.setup.teamfile import Agent
from teamwire.setup.words import listed

TEXT_CHANNEL = 0


def find_channels(agents: list[Agent]) -> Search:
    """Only a server that holds every bot counts."""
    servers = {agent.name: _servers_of(agent) for agent in agents}
    uninvited = [name for name, its_servers in servers.items() if not its_servers]
    if uninvited:
        return Search([], f"No server has the bot of {listed(uninvited)} yet.")
    client = DiscordClient(agents[0])
    chats = [
        Chat(str(channel["id"]), f"#{channel['name']} of {server_name}")
        for server_id, server_name in servers[agents[0].name].items()
        if all(server_id in its_servers for its_servers in servers.values())
        for channel in client.get(f"/guilds/{server_id}/channels")
        if channel["type"] == TEXT_CHANNEL
    ]
    return Search(chats, "" if chats else "No server with a text channel has all the bots yet.")


def _servers_of(agent: Agent) -> dict[str, str]:
    """Their names, by id."""
    return {one["id"]: one["name"] for one in DiscordClient(agent).get("/users/@me/guilds")}
