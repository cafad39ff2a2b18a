// The index knows a name without its "cl.", and "Hugging Face" as two words.
const address = new URL(location);
const asked = address.searchParams.get("q");
const known = asked?.replace(/\bcl\./g, "").replace(/hugging-?face/gi, "hugging face");
if (asked && known !== asked) {
  address.searchParams.set("q", known);
  history.replaceState(null, "", address);
}
