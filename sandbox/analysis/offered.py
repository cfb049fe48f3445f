"""The modules and builtins that plugins are offered, by name. Shared by the analysis and the worker.

Whatever reads attributes by name, evaluates strings or touches the system is left out.
"""

#: No worker has it until the host sends it, with a plugin that imports it.
SHELL = "hookfold.sandbox.shell"

_OF_PATHS = (
    "altsep basename commonpath commonprefix curdir dirname extsep isabs join normcase normpath pardir pathsep relpath "
    "sep split splitdrive splitext"
)
_MODULES = {
    "base64": "b16decode b16encode b32decode b32encode b64decode b64encode b85decode b85encode standard_b64decode "
    "standard_b64encode urlsafe_b64decode urlsafe_b64encode",
    "collections": "ChainMap Counter OrderedDict defaultdict deque namedtuple",
    "collections.abc": "AsyncGenerator AsyncIterable AsyncIterator Awaitable Callable Collection Container Coroutine "
    "Generator Hashable Iterable Iterator Mapping MutableMapping MutableSequence Sequence Set Sized",
    "contextlib": "AsyncExitStack ExitStack aclosing asynccontextmanager closing contextmanager nullcontext suppress",
    "copy": "copy deepcopy",
    "csv": "DictReader DictWriter Error QUOTE_ALL QUOTE_MINIMAL QUOTE_NONE QUOTE_NONNUMERIC excel excel_tab reader "
    "unix_dialect writer",
    "dataclasses": "FrozenInstanceError InitVar KW_ONLY asdict astuple dataclass field is_dataclass replace",
    "datetime": "MAXYEAR MINYEAR UTC date datetime time timedelta timezone",
    "difflib": "SequenceMatcher context_diff get_close_matches ndiff restore unified_diff",
    "enum": "Enum Flag IntEnum IntFlag StrEnum auto unique",
    "fnmatch": "filter fnmatch fnmatchcase translate",
    "functools": "cache cached_property cmp_to_key lru_cache partial reduce total_ordering",
    "hashlib": "blake2b blake2s md5 sha1 sha224 sha256 sha384 sha3_256 sha3_512 sha512",
    "hmac": "compare_digest digest new",
    "io": "StringIO",
    "ipaddress": "AddressValueError IPv4Address IPv4Interface IPv4Network IPv6Address IPv6Interface IPv6Network "
    "NetmaskValueError collapse_addresses get_mixed_type_key ip_address ip_interface ip_network "
    "summarize_address_range",
    "itertools": "accumulate batched chain combinations combinations_with_replacement compress count cycle dropwhile "
    "filterfalse groupby islice pairwise permutations product repeat starmap takewhile tee zip_longest",
    "json": "JSONDecodeError dumps loads",
    "math": "acos acosh asin asinh atan atan2 atanh cbrt ceil comb copysign cos cosh degrees dist e erf erfc exp exp2 "
    "expm1 fabs factorial floor fmod frexp fsum gamma gcd hypot inf isclose isfinite isinf isnan isqrt lcm ldexp "
    "lgamma log log10 log1p log2 modf nan nextafter perm pi pow prod radians remainder sin sinh sqrt tan tanh tau "
    "trunc",
    "os.path": _OF_PATHS,
    "pathlib": "PurePath PurePosixPath PureWindowsPath",
    "posixpath": _OF_PATHS,
    "re": "A ASCII DOTALL I IGNORECASE M MULTILINE Match NOFLAG Pattern S U UNICODE VERBOSE X compile error escape "
    "findall finditer fullmatch match search split sub subn",
    "shlex": "join quote split",
    "string": "ascii_letters ascii_lowercase ascii_uppercase capwords digits hexdigits octdigits printable punctuation "
    "whitespace",
    "textwrap": "dedent fill indent shorten wrap",
    "time": "altzone asctime ctime daylight gmtime localtime mktime monotonic monotonic_ns perf_counter "
    "perf_counter_ns strftime strptime struct_time time time_ns timezone tzname",
    "tomllib": "TOMLDecodeError loads",
    "typing": "Annotated Any AsyncGenerator AsyncIterable AsyncIterator Awaitable Callable ClassVar Coroutine Dict "
    "Final FrozenSet Generator Generic Iterable Iterator List Literal Mapping NamedTuple Never NewType NoReturn "
    "NotRequired Optional ParamSpec Protocol Required Self Sequence Set TYPE_CHECKING Tuple Type TypeAlias TypeGuard "
    "TypeVar TypedDict Union cast final overload override",
    "urllib.parse": "parse_qs parse_qsl quote quote_plus unquote unquote_plus urldefrag urlencode urljoin urlparse "
    "urlsplit urlunparse urlunsplit",
    "uuid": "NAMESPACE_DNS NAMESPACE_OID NAMESPACE_URL NAMESPACE_X500 UUID uuid3 uuid4 uuid5",
    SHELL: "Command File Script command_matcher excuses files_of_call only_reads parse path_globs path_matcher "
    "split_args touches",
    "hookfold.sandbox.types": "Aborted Api ApiError CoreError Denied Event Next On Options Result StreamNext",
}
MODULES: dict[str, frozenset[str]] = {module: frozenset(names.split()) for module, names in _MODULES.items()}
#: Importable only as the way to a module within.
PACKAGES = frozenset({"os", "urllib", "hookfold", "hookfold.sandbox"})

_BUILTINS = (
    "Ellipsis NotImplemented abs aiter all anext any ascii bin bool bytearray bytes callable chr classmethod complex "
    "dict divmod enumerate filter float format frozenset hash hex id int isinstance issubclass iter len list map max "
    "min next object oct ord pow property range repr reversed round set slice sorted staticmethod str sum super "
    "tuple zip"
)
BUILTINS = frozenset(_BUILTINS.split())

#: Builtins that are not offered, and what to do instead.
WITHHELD = {
    "open": "use api.fs.read or api.fs.write",
    "input": "use api.ui.ask",
    **dict.fromkeys(("eval", "exec", "compile"), "code cannot be built at run time"),
    **dict.fromkeys(("globals", "locals", "vars", "dir"), "keep such values in a dict"),
    **dict.fromkeys(("exit", "quit"), "return a result, or raise"),
    **dict.fromkeys(("breakpoint", "help"), "use print, which goes to the census"),
    "memoryview": "use bytes",
}
#: Members of offered modules that people reach for, and what to do instead.
MEMBER_ALTERNATIVES = {
    **dict.fromkeys(("pathlib.Path", "pathlib.PosixPath"), "use PurePosixPath for names, and api.fs for files"),
    **{
        f"{module}.{name}": instead
        for module in ("os.path", "posixpath")
        for names, instead in (
            ("exists lexists isfile isdir islink getsize getmtime realpath samefile", "use api.fs"),
            ("abspath", "use normpath(join(next.cwd, path))"),
            ("expanduser", "use next.home"),
            ("expandvars", "use api.env"),
        )
        for name in names.split()
    },
    **dict.fromkeys(("uuid.uuid1", "uuid.getnode"), "use uuid.uuid4"),
    "time.sleep": "use `await api.clock.sleep(ms)`",
    **dict.fromkeys(("time.process_time", "time.thread_time"), "use time.perf_counter"),
    "tomllib.load": "use tomllib.loads(await api.fs.read(path))",
    "io.open": WITHHELD["open"],
    "io.BytesIO": "use bytearray",
    "contextlib.chdir": "a plugin has no working folder; give whole paths",
    "contextlib.ContextDecorator": "use a `with` statement",
    **dict.fromkeys(("contextlib.redirect_stdout", "contextlib.redirect_stderr"), "print goes to the census"),
    **dict.fromkeys(
        ("csv.Dialect", "csv.Sniffer", "csv.register_dialect"), "pass delimiter= and its like to the reader or writer"
    ),
    "csv.field_size_limit": "a field holds at most 131,072 characters",
    "copy.replace": "use dataclasses.replace",
}
#: Modules that people reach for, and what to do instead.
ALTERNATIVES = {
    "os": "use api.fs, api.env, api.process or os.path",
    "subprocess": "use api.process.run",
    "zoneinfo": "astimezone() gives the host's zone; use datetime.timezone for another",
    "logging": "use print, which goes to the census",
    "importlib": "imports cannot be dynamic",
    **dict.fromkeys(("asyncio", "trio", "anyio"), "start calls together and then await each; use api.clock.sleep"),
    **dict.fromkeys(("requests", "httpx", "socket", "http", "urllib"), "use api.http.fetch or urllib.parse"),
}
