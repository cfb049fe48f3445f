"""What the table needs to know of a CLI."""

from conformance.table import Cell


class Column:
    """One CLI's cells, and the steps and files by which the scenarios drive it. Each file in `clis/` has a subclass.

    A subclass may leave out whatever only the scenarios that do not apply to it would use.
    """

    name: str
    #: The cells that do not simply hold, by the name of their scenario.
    cells: dict[str, Cell]
    #: Its files of instructions, from the project and from the home, and its folder of a project's skills.
    instructions: str
    users_instructions: str
    skills: str
    #: The project's files that turn a user's hooks off: the file, its text, and the key that `doctor` must name.
    switches: list[tuple[str, str, str]]
    #: The tools that a headless run has to allow by name.
    allowed_tools = ()
    #: The arguments with which it asks nothing of its own accord at a terminal.
    terminal_arguments = ()
    #: Whether it raises no event before the first prompt.
    starts_with_first_prompt = False
    #: The key that stops a running tool.
    interrupt_key = "Escape"
    #: What its screen shows while it asks for approval.
    question: str

    #: The arguments with which it asks before it runs `mkfifo`, once `own_rules` has been called.
    asking_arguments = ()
    #: Where it keeps its session files, from the home.
    sessions: str

    def cell(self, scenario):
        return self.cells.get(scenario, Cell())

    def trust(self, world):
        """Record that the user trusts the project, where the CLI needs that to read the project's settings."""

    def own_rules(self, world):
        """Have the CLI's own rules forbid `mkdir`, and ask before `mkfifo`."""
        raise NotImplementedError

    def reads(self, world, name):
        """Return a step for each tool other than the shell that shows the model this file's lines with "has" in them."""
        raise NotImplementedError

    def other_shells(self, world):
        """Return, by name, a function for each further way to run shell text. It gives the steps that run a command."""
        raise NotImplementedError

    def other_writers(self, world):
        """Return, by name, a function for each further way to change a file.

        It takes a name, makes a file that begins with it and holds "before", and gives the steps that change that to
        "after".
        """
        raise NotImplementedError

    def start(self, command):
        """Return the step that starts a command in the background."""
        raise NotImplementedError

    def poll(self, started):
        """Return the step that reads a command's output so far, given the result of `start`."""
        raise NotImplementedError

    def start_typing(self, command):
        """Return the step that starts a command into which the model can type."""
        raise NotImplementedError

    def type_into(self, started, text):
        """Return the step that types a line, given the result of `start_typing`."""
        raise NotImplementedError

    def subagent(self, world, steps):
        """Return the steps that start a subagent which makes these, and wait for its end."""
        raise NotImplementedError

    def add_mcp_server(self, world, name, server):
        """Add a server, given as `command` and `args`, to the user's settings."""
        raise NotImplementedError

    def call_mcp(self, server, tool):
        """Return the steps that find an MCP tool and call it."""
        raise NotImplementedError

    def use_skill(self, world, name):
        """Have the model read a skill. Return the steps for that, or add words to the prompt."""
        raise NotImplementedError

    def use_command(self, world, name, text):
        """Make a custom command whose prompt is this text, and begin the prompt with it."""
        raise NotImplementedError

    def type_command(self, terminal, command, is_done):
        """Run a command as the person would, and come back to the prompt."""
        terminal.type(f"!{command}", is_done)
