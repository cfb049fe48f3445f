"""Vendors' tokens, by their prefix and shape. Each is masked only if what follows the prefix looks random.

A row has the rule's name, the alphabet, the least length after the prefix, and the prefixes. The lengths are a little
under the vendors' own, since those change.
"""

ALPHABETS = {
    "hex": "[0-9a-fA-F]",
    "alnum": "[A-Za-z0-9]",
    "word": r"\w",
    "url": r"[\w-]",
    "base64": r"[\w+/=-]",
    #: Several parts, with dots or other marks between them.
    "parts": r"(?:[\w+/=-]|[.:~](?![^\w+/=-]))",
}

TABLE = """
1password-token     base64  60  ops_eyJ
adafruit-key        alnum   26  aio_
adobe-secret        url     28  p8e-
age-key             alnum   50  AGE-SECRET-KEY-1
aiven-password      url     16  AVNS_
alibaba-key         alnum   16  LTAI
apify-token         alnum   30  apify_api_
artifactory-token   alnum   50  AKCp cmVmdGtu
atlassian-token     base64  24  ATATT3 ATCTT3 ATBB
aws-bedrock-key     base64  60  ABSK bedrock-api-key-
axiom-token         url     32  xaat- xapt-
bitbucket-token     base64  36  BBDC-
brevo-key           url     60  xkeysib- xsmtpsib-
browserbase-key     url     20  bb_live_
buildkite-token     parts   36  bkua_ bkct_ bkaa_
cerebras-key        alnum   40  csk-
circleci-token      word    40  CCIPAT_ CCIPRJ_
clojars-token       alnum   50  CLOJARS_
cloudflare-token    url     36  cfut_ cfat_ cfk_
cloudflare-token    url     150 v1.0-
contentful-token    url     40  CFPAT-
deno-token          alnum   32  ddp_ ddo_
digitalocean-token  hex     60  dop_v1_ doo_v1_ dor_v1_
docker-login        base64  24  eyJhdXRocyI6
docker-token        url     24  dckr_pat_ dckr_oat_
doppler-token       parts   36  dp.pt. dp.st. dp.ct. dp.sa. dp.scim. dp.audit.
dropbox-token       parts   120 sl.
duffel-token        url     40  duffel_live_ duffel_test_
dynatrace-token     parts   80  dt0c01. dt0s01. dt0s02. dt0s16.
e2b-key             hex     36  e2b_
easypost-key        alnum   50  EZAK EZTK
encoded-url         base64  24  cG9zdGdyZXM6Ly cG9zdGdyZXNxbDov bXlzcWw6Ly bW9uZ29kY cmVkaXM6Ly YW1xcDov
facebook-token      alnum   90  EAA
figma-token         url     36  figd_ figu_
firecrawl-key       hex     32  fc-
fireworks-key       alnum   22  fw_
flutterwave-key     url     30  FLWSECK- FLWSECK_TEST-
fly-token           base64  40  fo1_ fm1a_ fm1r_ fm2_
frameio-token       base64  60  fio-u-
google-key          url     60  1//0
grafana-token       base64  32  glsa_ glc_ eyJrIjoi
groq-key            alnum   44  gsk_
heroku-key          url     32  HRKU-
honeycomb-key       alnum   50  hcaik_ hcxik_ hcamk_
hubspot-token       url     32  pat-na1- pat-na2- pat-eu1-
jina-key            url     50  jina_
kaggle-key          hex     32  KGAT_
langfuse-key        url     32  sk-lf-
langsmith-key       word    36  lsv2_pt_ lsv2_sk_
linear-key          alnum   36  lin_api_ lin_oauth_
llamacloud-key      alnum   44  llx-
mailgun-key         hex     32  key-
mapbox-token        parts   60  sk.eyJ
mongodb-secret      url     32  mdb_sa_sk_
neon-key            alnum   56  napi_
neon-password       alnum   12  npg_
netlify-token       alnum   32  nfp_ nfc_ nfo_ nfu_
newrelic-key        url     24  NRAK- NRII- NRIQ- NRAA-
notion-token        alnum   40  ntn_ secret_
nuget-key           alnum   43  oy2
nvidia-key          url     56  nvapi-
openrouter-key      hex     60  sk-or-v1-
openshift-token     url     40  sha256~
paddle-key          word    48  pdl_live_apikey_ pdl_sdbx_apikey_
perplexity-key      alnum   40  pplx-
pinecone-key        word    50  pcsk_
planetscale-token   parts   32  pscale_tkn_ pscale_pw_ pscale_oauth_
posthog-key         alnum   40  phx_
postman-key         url     56  PMAK-
prefect-key         alnum   32  pnu_ pnb_
pulumi-token        hex     40  pul-
readme-key          alnum   60  rdme_
render-key          alnum   24  rnd_
replicate-token     alnum   34  r8_
rubygems-key        hex     44  rubygems_
runpod-key          alnum   40  rpa_
salesforce-token    parts   90  5Aep861
sendgrid-key        parts   60  SG.
sentry-token        base64  56  sntrys_ sntryu_ sntrya_
shippo-token        hex     36  shippo_live_ shippo_test_
shopify-token       hex     32  shpat_ shpca_ shppa_ shpss_
sonar-token         hex     40  squ_ sqp_ sqa_
sourcegraph-token   word    40  sgp_
square-token        url     22  sq0atp- sq0csp-
square-token        url     56  EAAA
supabase-key        url     28  sbp_ sb_secret_
tailscale-key       url     30  tskey-
tavily-key          url     30  tvly-
tencent-key         alnum   32  AKID
terraform-token     base64  56  atlasv1.
together-key        url     40  tgp_v1_
trigger-key         alnum   20  tr_prod_ tr_dev_ tr_stg_ tr_pat_
typeform-token      word    40  tfp_
vault-token         url     24  hvs. hvb. hvr.
vercel-token        word    32  vercel_blob_rw_ vcp_ vck_ vci_
wandb-key           word    60  wandb_v1_
xai-key             alnum   60  xai-
xata-key            alnum   30  xau_
yandex-key          url     35  AQVN y0_
zuplo-key           word    36  zpka_
"""
#: These prefixes also begin ordinary words, so each has a regex for the whole of the rest.
EXACT = [
    ("airtable-token", "pat", r"[A-Za-z0-9]{14}\.[0-9a-f]{64}"),
    ("crates-token", "cio", r"[A-Za-z0-9]{32}(?![\w+/=-])"),
    ("databricks-token", "dapi dose", r"[0-9a-f]{32}(?:-\d)?(?!\w)"),
    ("discord-token", "MT Nj Nz OD OT", r"[\w-]{21,25}+\.[\w-]{6}\.[\w-]{27,40}+"),
    ("resend-key", "re_", r"[A-Za-z0-9]{8}_[A-Za-z0-9]{24}(?!\w)"),
    ("telegram-token", "AA", r"(?<=\d{7}:AA)[\w-]{32,34}(?![\w-])"),
    ("twilio-key", "SK", r"[0-9a-f]{32}(?!\w)"),
]
