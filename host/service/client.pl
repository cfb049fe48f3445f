# The quick client: `perl -ft -C0 client.pl FOLDER CLI FACTS UNLESS COMMAND...`. Users' settings hold this path and
# these arguments, so neither may change.
#
# Perl starts in a tenth of Python's time, and most replies are `{}`. So this posts its stdin to the service, and prints
# that one reply. It decides nothing: in every other case it becomes COMMAND, which runs client.py. If the service has
# taken the message, COMMAND is given the exchange's name as one more argument, and otherwise the message on stdin.
#
# FACTS is JSON to add to the message under the key `hookfold`, as COMMAND would. A message that holds the text UNLESS
# is left to COMMAND. Either may be empty. The options keep Perl's variables and files from adding code or changing
# bytes. No module is used on Linux, since even `strict` takes as long to load as the rest does to run.

my ($folder, $cli, $facts, $unless, @command) = @ARGV;
my $name = "hook-";
$SIG{__WARN__} = sub { };    # `-t` warns of every argument that is used

sub hand_over {
    alarm 0;
    exec { $command[0] } @command, @_;
    exit 1;
}

sub hand_over_message {
    my $writer = open(STDIN, "-|") // exit 1;
    hand_over() if $writer;
    print @_;
    exit 0;
}

sub hostname {
    open(my $file, "<", "/proc/sys/kernel/hostname") or return eval { require Sys::Hostname; Sys::Hostname::hostname() };
    sysread $file, my $line, 256;
    return substr $line, 0, -1;
}

# These steps are those of `users_folder`, `address` and `_require_private` in client.py, for the usual case alone.
if ($folder eq "each-user") {
    hand_over() if $ENV{XDG_DATA_HOME} or !$ENV{HOME};
    $folder = "$ENV{HOME}/" . ($^O eq "darwin" ? "Library/Application Support" : ".local/share") . "/hookfold/service";
    $name = "hook-system-";
}
my $path = "$folder/" . substr(hostname(), 0, 12) . ".sock";
my ($mode, $owner) = (lstat $folder)[2, 4];
hand_over() if length $path > 100 or $owner != $< or ($mode & 0170077) != 0040000 or !-S $path;
my $address = $^O eq "darwin" ? pack("C C Z104", 106, 1, $path) : pack("S Z108", 1, $path);

open(my $random, "<", "/dev/urandom") or hand_over();
sysread($random, my $bytes, 8) == 8 or hand_over();
$name .= unpack "H*", $bytes;

# If the time runs out, COMMAND asks for an exchange that is unknown or still unanswered, and so refuses or waits.
$SIG{ALRM} = sub { hand_over($name) };
$SIG{PIPE} = sub { };
alarm 30;

my $message = "";
while (1) {
    my $count = sysread STDIN, $message, 1 << 16, length $message;
    last if defined $count and !$count;
    select my $readable = "\1", undef, undef, undef if !defined $count;    # The CLI has made the pipe non-blocking.
}
hand_over_message($message) if length $unless and index($message, $unless) >= 0;
my $body = length $facts ? substr($message, 0, rindex($message, "}")) . qq(, "hookfold": $facts}) : $message;
my $request = "POST /$cli/$name/quick/0 HTTP/1.1\r\nHost: localhost\r\nContent-Length: " . length($body) . "\r\n\r\n$body";

socket(my $service, 1, 1, 0) or hand_over_message($message);
connect($service, $address) or hand_over_message($message);
for (my $sent = 0; $sent < length $request;) {
    $sent += syswrite($service, $request, 1 << 20, $sent) || hand_over_message($message);
}
my ($response, $count) = "";
1 while $count = sysread $service, $response, 1 << 16, length $response;
hand_over_message($message) if !defined $count and !length $response;    # A reset: the service has not read it.

my $status = substr $response, 9, 3;
exit(syswrite(STDOUT, "{}") == 2 ? 0 : 1) if $status eq "200" and substr($response, -6) eq "\r\n\r\n{}";
hand_over_message($message) if $status >= 400;    # The service has not taken it.
hand_over($name);
